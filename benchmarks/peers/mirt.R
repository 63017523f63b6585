# R mirt's 2PL and GPCM calibration. Usage: Rscript mirt.R ANSWERS.csv
# The last line printed is JSON, with each item's slope and the intercept of each of its steps.
suppressMessages({library(mirt); library(data.table); library(jsonlite)})
answers <- as.data.frame(fread(commandArgs(trailingOnly = TRUE)[1]))
top <- sapply(answers, max, na.rm = TRUE)

spent <- system.time(
  fit <- mirt(answers, 1, itemtype = ifelse(top > 1, "gpcm", "2PL"), verbose = FALSE)
)
found <- coef(fit, simplify = TRUE)$items
intercepts <- lapply(seq_along(top), function(k) {
  unname(if (top[k] > 1) diff(found[k, paste0("d", 0:top[k])]) else found[k, "d"])
})
cat("\n", toJSON(list(cpu = spent[["user.self"]] + spent[["sys.self"]], wall = spent[["elapsed"]],
                      slope = unname(found[, "a1"]), intercepts = intercepts),
                 auto_unbox = TRUE, digits = 10), "\n")
