# EdSurvey's first read. For TIMSS that converts every variable, and only a few are then loaded.
suppressMessages(library(EdSurvey))
arguments <- commandArgs(trailingOnly = TRUE)

time <- system.time(suppressWarnings({
  if (arguments[1] == "naep") {
    study <- readNAEP(arguments[2])
    columns <- colnames(study)
    pvs <- paste0("mrpcm", 1:5)
  } else {
    study <- readTIMSS(arguments[2], "tur", gradeLvl = 8, forceReread = TRUE, verbose = FALSE)
    columns <- c("idstud", "totwgt", "itsex", "mmat")
    pvs <- paste0("bsmmat0", 1:5)
  }
  data <- getData(study, columns, dropOmittedLevels = FALSE)
}))

cat(sprintf(
  '\n{"cpu": %f, "wall": %f, "rows": %d, "columns": %d, "mean": %.8f}\n',
  time[["user.self"]] + time[["sys.self"]], time[["elapsed"]],
  nrow(data), ncol(data), mean(as.matrix(data[pvs]), na.rm = TRUE)
))
