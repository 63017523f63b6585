# Models of the kind on TAM's and mirt's help pages, at the peers' default settings.
# Usage: Rscript help_examples.R DIRECTORY export   writes each data set as DIRECTORY/NAME.csv
#        Rscript help_examples.R DIRECTORY          fits every model to those files
# The last line printed is JSON, with each model's CPU seconds and log-likelihood.
suppressMessages({library(TAM); library(mirt); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)

load_data <- function(name) get(data(list = name, envir = environment()))
name_items <- function(responses) {
  setNames(as.data.frame(responses), paste0("item", seq_len(ncol(responses))))
}
expand_patterns <- function(name) name_items(expand.table(as.data.frame(load_data(name))))
simulate_rasch <- function(theta, item_count) {
  probability <- plogis(outer(theta, seq(-2, 2, length.out = item_count), "-"))
  1 * (probability > runif(length(probability)))
}

build_data_sets <- function() {
  set.seed(1)
  timss <- load_data("data.timssAusTwn.scored")
  fims <- load_data("data.fims.Aus.Jpn.scored")
  dif <- load_data("data.ex08")
  sat12 <- load_data("SAT12")
  key <- c(1,4,5,2,3,1,2,1,3,1,2,4,2,1,5,3,4,4,1,4,3,3,4,1,3,5,1,3,1,5,4,5)
  x <- data.frame(x1 = rnorm(2000, sd = 1.5), x2 = rnorm(2000, sd = 0.3))
  pair <- matrix(rnorm(2000), ncol = 2) %*% chol(matrix(c(1, 0.5, 0.5, 1), 2))
  a <- rlnorm(15, 0.2, 0.3); d <- rnorm(15, sd = 0.7)
  cuts <- t(sapply(rnorm(10), function(location) location + c(1.5, 0.5, -0.5, -1.5)))
  ratings <- function(data, scores) cbind(name_items(data[scores]), id = data$pid, rater = data$rater)
  list(
    sim_rasch = name_items(load_data("data.sim.rasch")),
    sim_rasch_missing = name_items(load_data("data.sim.rasch.missing")),
    gpcm = name_items(load_data("data.gpcm")),
    timss = cbind(name_items(timss[1:11]), group = timss$IDCNTRY),
    fims = cbind(name_items(fims[2:15]), x1 = fims$SEX, x2 = fims$country),
    numeracy = name_items(load_data("data.numeracy")$scored),
    mc = name_items(load_data("data.mc")$scored),
    cqc01 = name_items(load_data("data.cqc01")),
    cqc02 = name_items(load_data("data.cqc02")),
    cqc03 = ratings(load_data("data.cqc03"), 3:4),
    ex08 = cbind(name_items(dif$resp), group = dif$facets$female),
    ex10 = ratings(load_data("data.ex10"), 3:7),
    ex11 = name_items(load_data("data.ex11")[-1] == 1) * 1,
    regression = cbind(name_items(simulate_rasch(rnorm(2000) + 0.4 * x$x1 + 0.2 * x$x2, 40)), x),
    rasch_groups = cbind(
      name_items(simulate_rasch(c(rnorm(1500, 0, 1.5), rnorm(1500, 0.5)), 20)),
      group = rep(1:2, each = 1500)),
    two_scales = name_items(cbind(simulate_rasch(pair[, 1], 20), simulate_rasch(pair[, 2], 20))),
    lsat6 = expand_patterns("LSAT6"),
    lsat7 = expand_patterns("LSAT7"),
    de_ayala = expand_patterns("deAyala"),
    bock = expand_patterns("Bock1997") - 1,
    science = name_items(load_data("Science")) - 1,
    sat12 = name_items(key2binary(sat12, key)),
    groups = cbind(
      name_items(rbind(simdata(a, d, 1000, "2PL"),
                       simdata(a, d, 1000, "2PL", mu = 0.1, sigma = matrix(1.5)))),
      group = rep(1:2, each = 1000)),
    graded = name_items(simdata(rlnorm(10, 0.2, 0.3), cuts, 2000, "graded")),
    guessing = name_items(simdata(rlnorm(30, 0.3, 0.3), rnorm(30), 3000, "3PL", guess = 0.2))
  )
}

items <- function(data) data[startsWith(names(data), "item")]
tam <- function(data, ..., fit = tam.mml) -fit(items(data), ..., verbose = FALSE)$deviance / 2
tam_slopes <- function(data, ...) tam(data, ..., fit = tam.mml.2pl)
tam_raters <- function(data, formula) {
  tam(data, facets = data["rater"], pid = data$id, formulaA = formula, fit = tam.mml.mfr)
}
em <- function(data, model = 1, ..., fit = mirt) {
  extract.mirt(fit(items(data), model, ..., verbose = FALSE), "logLik")
}
em_groups <- function(data, ...) {
  em(data, group = factor(data$group), fit = multipleGroup, ...,
     invariance = c("slopes", "intercepts", "free_means", "free_var"))
}
em_priors <- function(data) {
  range <- paste0("1-", ncol(data))
  em(data, sprintf("F = %s\nPRIOR = (%s, a1, lnorm, 0, 0.5), (%s, g, expbeta, 5, 17)",
                   range, range, range), "3PL")
}
loadings <- cbind(rep(1:0, each = 20), rep(0:1, each = 20))
specific <- c(2,3,2,3,3,2,1,2,1,1,1,3,1,3,1,2,1,1,3,3,1,1,3,1,3,3,1,3,2,3,1,2)

# Each name is "data set: model", as in ../help_examples.py.
models <- list(
  "sim_rasch: Rasch" = tam,
  "sim_rasch: 2PL" = tam_slopes,
  "sim_rasch_missing: Rasch" = tam,
  "gpcm: PCM" = tam,
  "gpcm: GPCM" = \(d) tam_slopes(d, irtmodel = "GPCM"),
  "gpcm: rating scale" = \(d) tam(d, irtmodel = "RSM"),
  "timss: PCM" = tam,
  "timss: GPCM, groups" = \(d) tam_slopes(d, irtmodel = "GPCM", group = d$group),
  "fims: 2PL" = tam_slopes,
  "fims: Rasch, regression" = \(d) tam(d, Y = d[c("x1", "x2")]),
  "numeracy: PCM" = tam,
  "mc: Rasch" = tam,
  "cqc01: Rasch" = tam,
  "cqc02: PCM" = tam,
  "cqc03: rating scale, raters" = \(d) tam_raters(d, ~ item + rater + step),
  "ex08: Rasch, DIF" = \(d) tam(d, facets = d["group"], formulaA = ~ item * group, fit = tam.mml.mfr),
  "ex10: Rasch, raters" = \(d) tam_raters(d, ~ item + rater),
  "ex11: Rasch" = tam,
  "regression: Rasch, regression" = \(d) tam(d, Y = d[c("x1", "x2")]),
  "rasch_groups: Rasch, groups" = \(d) tam(d, group = d$group),
  "two_scales: Rasch, 2 scales" = \(d) tam(d, Q = loadings),
  "two_scales: 2PL, 2 scales" = \(d) tam_slopes(d, Q = loadings),
  "lsat6: Rasch" = \(d) em(d, 1, "Rasch"),
  "lsat6: 2PL" = em,
  "lsat7: 2PL" = em,
  "lsat7: 3PL, no priors" = \(d) em(d, 1, "3PL"),
  "lsat7: 3PL" = em_priors,
  "de_ayala: 2PL" = em,
  "de_ayala: 3PL, no priors" = \(d) em(d, 1, "3PL"),
  "bock: nominal" = \(d) em(d, 1, "nominal"),
  "science: graded" = em,
  "science: GPCM" = \(d) em(d, 1, "gpcm"),
  "science: nominal" = \(d) em(d, 1, "nominal"),
  "sat12: 2PL" = em,
  "sat12: 3PL, no priors" = \(d) em(d, 1, "3PL"),
  "sat12: 3PL" = em_priors,
  "sat12: bifactor" = \(d) em(d, specific, fit = bfactor),
  "groups: 2PL, groups" = em_groups,
  "graded: graded" = em,
  "guessing: 3PL, no priors" = \(d) em(d, 1, "3PL"),
  "regression: 2PL, regression" = \(d) em(d, covdata = d[c("x1", "x2")], formula = ~ x1 + x2)
)

get_path <- function(name) file.path(arguments[1], paste0(name, ".csv"))
# The best of 3 runs, or of as many as start within 2 seconds.
time_model <- function(name) {
  data <- read.csv(get_path(sub(":.*", "", name)))
  seconds <- c()
  while (length(seconds) < 3 && sum(seconds) < 2) {
    spent <- system.time(capture.output(loglik <- suppressMessages(models[[name]](data))))
    seconds <- c(seconds, spent[["user.self"]] + spent[["sys.self"]])
  }
  list(cpu = min(seconds), loglik = loglik)
}

if (length(arguments) > 1) {
  data_sets <- build_data_sets()
  for (name in names(data_sets)) write.csv(data_sets[[name]], get_path(name), row.names = FALSE)
} else {
  spent <- system.time(results <- sapply(names(models), time_model, simplify = FALSE))
  cat("\n", toJSON(list(cpu = sum(sapply(results, `[[`, "cpu")), wall = spent[["elapsed"]],
                        models = results), auto_unbox = TRUE, digits = 10), "\n")
}
