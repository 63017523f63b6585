# Simulates responses and calibrates them with TAM and mirt. Run in this directory:
#   Rscript generate.R
# It writes responses.csv, versions.txt and expected.csv, which has one row for each case, program
# and parameter. Item parameters are converted to the form a (theta - b). TAM's standard errors
# ignore the covariances between parameters, so only mirt's are recorded.
suppressMessages({library(TAM); library(mirt)})
set.seed(1)

student_count <- 800
slopes <- c(0.8, 1.2, 1.6, 1.0, 1.4, 1.1)
difficulties <- c(-1.0, -0.5, 0.0, 0.3, 0.7, 1.2)
group <- rep(c("first", "second"), each = student_count / 2)
theta <- rnorm(student_count, ifelse(group == "first", 0, 0.5), ifelse(group == "first", 1, 1.3))

# Each item is not presented to a random tenth of the students.
simulate_items <- function(prefix, get_probabilities) {
  scores <- sapply(seq_along(slopes), function(item) {
    probabilities <- get_probabilities(slopes[item], difficulties[item])
    score <- apply(probabilities, 1, function(row) sample(length(row), 1, prob = row) - 1)
    replace(score, runif(student_count) < 0.1, NA)
  })
  setNames(as.data.frame(scores), paste0(prefix, seq_along(slopes)))
}
binary <- simulate_items("binary", function(a, b) cbind(1, exp(a * (theta - b))))
ordinal <- simulate_items("ordinal", function(a, b) {
  cbind(1, exp(a * (theta - b + 0.5)), exp(2 * a * (theta - b)))
})
guessed <- simulate_items("guessed", function(a, b) {
  correct <- 0.2 + 0.8 * plogis(1.5 * a * (theta - b))
  cbind(1 - correct, correct)
})
write.csv(cbind(group, binary, ordinal, guessed), "responses.csv",
          row.names = FALSE, quote = FALSE, na = "")

make_rows <- function(name, parameter, estimate, se = NA) {
  data.frame(name, parameter, estimate = unname(estimate), se = unname(se))
}

run_tam <- function(responses, model, groups = NULL) {
  control <- list(nodes = seq(-10, 10, length.out = 101), conv = 1e-8, convD = 1e-10,
                  convM = 1e-9, maxiter = 5000, progress = FALSE)
  fit <- if (model == "1PL") {
    tam.mml(responses, group = groups, control = control, verbose = FALSE)
  } else {
    tam.mml.2pl(responses, irtmodel = model, group = groups, control = control, verbose = FALSE)
  }
  rows <- lapply(seq_along(responses), function(item) {
    slope <- fit$B[item, 2, 1]
    steps <- -diff(fit$AXsi[item, ]) / slope
    step_names <- if (length(steps) == 1) "b" else paste0("b", seq_along(steps))
    make_rows(names(responses)[item], c("a", step_names), c(slope, steps))
  })
  if (is.null(groups)) {
    population <- make_rows("all", "sd", sqrt(fit$variance[1]))
  } else {
    labels <- unique(groups)
    population <- rbind(make_rows(labels, "mean", fit$beta[, 1]),
                        make_rows(labels, "sd", sqrt(fit$variance[match(labels, groups)])))
  }
  rbind(do.call(rbind, rows), population, make_rows("all", "loglik", -fit$deviance / 2))
}

run_mirt <- function(responses, itemtype, groups = NULL, model = 1) {
  arguments <- list(responses, model, itemtype = itemtype, SE = TRUE, TOL = 1e-8, quadpts = 101,
                    verbose = FALSE, technical = list(NCYCLES = 20000, theta_lim = c(-10, 10)))
  if (is.null(groups)) {
    fit <- do.call(mirt, arguments)
    estimates <- list(all = coef(fit, IRTpars = TRUE, printSE = TRUE))
  } else {
    invariance <- c("slopes", "intercepts", "free_means", "free_var")
    fit <- do.call(multipleGroup, c(arguments, list(group = groups, invariance = invariance)))
    estimates <- coef(fit, IRTpars = TRUE, printSE = TRUE)
  }
  rows <- lapply(names(responses), function(item) {
    values <- estimates[[1]][[item]]
    colnames(values)[colnames(values) == "g"] <- "c"
    values <- values[, colnames(values) != "u" & values["par", ] != 0]
    if (itemtype == "gpcm") {
      # mirt's printed standard error of b1 = -d1 / a disagrees with its covariance matrix.
      indices <- 3 * match(item, names(responses)) - 2:1
      gradient <- c(-values["par", "b1"], -1) / values["par", "a"]
      values["SE", "b1"] <- sqrt(gradient %*% vcov(fit)[indices, indices] %*% gradient)
    }
    make_rows(item, colnames(values), values["par", ], values["SE", ])
  })
  population <- lapply(names(estimates), function(label) {
    values <- estimates[[label]]$GroupPars
    sd <- sqrt(values["par", 2])
    make_rows(label, c("mean", "sd"), c(values["par", 1], sd),
              c(values["SE", 1], values["SE", 2] / (2 * sd)))
  })
  rbind(do.call(rbind, c(rows, population)),
        make_rows("all", "loglik", extract.mirt(fit, "logLik")))
}

# mirt's normal prior on g is on the logit of the guessing parameter. The prior on a is normal
# because mirt's standard errors under a lognormal prior disagree with a numerical Hessian.
priors <- mirt.model("F = 1-6
                      PRIOR = (1-6, a1, norm, 1.5, 0.5), (1-6, g, norm, -1.4, 0.5)")
results <- list(
  rasch = list(TAM = run_tam(binary, "1PL"), mirt = run_mirt(binary, "Rasch")),
  pcm = list(TAM = run_tam(ordinal, "1PL"), mirt = run_mirt(ordinal, "Rasch")),
  `2pl` = list(TAM = run_tam(binary, "2PL"), mirt = run_mirt(binary, "2PL")),
  gpcm = list(TAM = run_tam(ordinal, "GPCM"), mirt = run_mirt(ordinal, "gpcm")),
  grm = list(mirt = run_mirt(ordinal, "graded")),
  `3pl` = list(mirt = run_mirt(guessed, "3PL", model = priors)),
  rasch_groups = list(TAM = run_tam(binary, "1PL", group)),
  `2pl_groups` = list(mirt = run_mirt(binary, "2PL", group))
)
expected <- do.call(rbind, lapply(names(results), function(case) {
  do.call(rbind, lapply(names(results[[case]]), function(program) {
    cbind(case, program, results[[case]][[program]])
  }))
}))
expected[c("estimate", "se")] <- round(expected[c("estimate", "se")], 7)
write.csv(expected, "expected.csv", row.names = FALSE, quote = FALSE, na = "")
writeLines(c(R.version.string, paste("TAM", packageVersion("TAM")),
             paste("mirt", packageVersion("mirt"))), "versions.txt")
