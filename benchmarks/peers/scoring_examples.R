# The help-page examples of TAM's and mirt's scores and fit statistics, without their calibration.
# Arguments: a directory, and "export" to write the data there instead of timing the examples.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({library(TAM); library(mirt); library(jsonlite)})
get_path <- function(name) file.path(arguments[1], paste0(name, ".csv"))

if (length(arguments) > 1) {
  data(data.sim.rasch, data.gpcm)
  set.seed(1234)
  simulated <- simdata(matrix(rlnorm(20, 0, 0.1)), matrix(rnorm(20)), 2000, "2PL")
  data_sets <- list(rasch = data.sim.rasch, pcm = data.gpcm, grm = Science - 1, "2pl" = simulated)
  for (name in names(data_sets)) write.csv(data_sets[[name]], get_path(name), row.names = FALSE)
  quit()
}

models <- lapply(c(rasch = "rasch", pcm = "pcm"), \(name) tam.mml(read.csv(get_path(name)), verbose = FALSE))
models <- c(models, lapply(c(grm = "grm", "2pl" = "2pl"), \(name) mirt(read.csv(get_path(name)), 1, verbose = FALSE)))
steps <- list(
  "tam.wle" = \(model) tam.wle(model, progress = FALSE),
  "tam.fit" = \(model) tam.fit(model, progress = FALSE),
  "msq.itemfit" = msq.itemfit,
  "fscores EAP" = \(model) fscores(model, full.scores.SE = TRUE),
  "fscores MAP" = \(model) fscores(model, method = "MAP", full.scores.SE = TRUE),
  "fscores ML" = \(model) fscores(model, method = "ML", full.scores.SE = TRUE),
  "fscores WLE" = \(model) fscores(model, method = "WLE", full.scores.SE = TRUE),
  "fscores EAPsum" = \(model) fscores(model, method = "EAPsum", full.scores = FALSE, verbose = FALSE),
  "itemfit" = itemfit,
  "personfit" = personfit,
  "residuals Q3" = \(model) residuals(model, type = "Q3", verbose = FALSE)
)

# The best of 3 means, each over enough calls for the clock's resolution of a millisecond.
time_example <- function(name) {
  parts <- strsplit(name, ": ")[[1]]
  time_calls <- function(count) {
    spent <- system.time(for (index in seq_len(count)) steps[[parts[1]]](models[[parts[2]]]))
    (spent[["user.self"]] + spent[["sys.self"]]) / count
  }
  count <- ceiling(0.05 / max(time_calls(1), 0.002))
  min(replicate(3, time_calls(count)))
}
spent <- system.time(seconds <- sapply(readLines(get_path("examples")), time_example))
cat("\n", toJSON(list(cpu = sum(seconds), wall = spent[["elapsed"]], seconds = as.list(seconds)),
                 auto_unbox = TRUE, digits = 10), "\n")
