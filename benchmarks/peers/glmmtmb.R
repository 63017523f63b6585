# A Rasch model as a logistic mixed model, from one row for each answer. Includes standard errors.
suppressMessages(library(glmmTMB))
arguments <- commandArgs(trailingOnly = TRUE)
answers <- as.data.frame(data.table::fread(arguments[1], stringsAsFactors = TRUE))
time <- system.time(fit <- glmmTMB(as.formula(arguments[2]), answers, family = binomial))
sd <- unlist(lapply(VarCorr(fit)$cond, attr, "stddev"), use.names = FALSE)
result <- list(cpu = sum(time[1:2]), wall = time[[3]], sd = I(sd))
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA), "\n", sep = "")
