# Two imputations with proficio's six cycles. Both have the first PVs, and neither the design's means.
suppressMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")

time <- system.time(imputed <- mice(data, m = 2, maxit = 6, seed = 1, printFlag = FALSE))

cat(sprintf(
  '\n{"cpu": %f, "wall": %f, "mean": %.8f}\n',
  time[["user.self"]] + time[["sys.self"]], time[["elapsed"]], mean(unlist(imputed$imp$ESCS))
))
