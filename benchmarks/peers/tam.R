# TAM's 2PL and GPCM calibration. Usage: Rscript tam.R ANSWERS.csv
# The last line printed is JSON, with each item's slope and the intercept of each of its steps.
suppressMessages({library(TAM); library(data.table); library(jsonlite)})
answers <- as.data.frame(fread(commandArgs(trailingOnly = TRUE)[1]))
top <- sapply(answers, max, na.rm = TRUE)

spent <- system.time(
  fit <- tam.mml.2pl(answers, irtmodel = if (max(top) > 1) "GPCM" else "2PL", verbose = FALSE)
)
intercepts <- lapply(seq_along(top), function(k) unname(diff(fit$AXsi[k, 1:(top[k] + 1)])))
cat("\n", toJSON(list(cpu = spent[["user.self"]] + spent[["sys.self"]], wall = spent[["elapsed"]],
                      slope = unname(fit$B[, 2, 1]), intercepts = intercepts),
                 auto_unbox = TRUE, digits = 10), "\n")
