# A weighted random-intercept model of one plausible value.
suppressMessages(library(WeMix))
students <- read.csv(commandArgs(trailingOnly = TRUE)[1])[1:14]
time <- system.time(
  fit <- mix(pv1 ~ female + (1 | school), data = students, weights = c("totwgt", "schwgt"))
)
result <- list(cpu = sum(time[1:2]), wall = time[[3]], estimate = fit$coef, se = fit$SE[1:2])
cat("\n", jsonlite::toJSON(lapply(result, unname), auto_unbox = TRUE, digits = NA), "\n", sep = "")
