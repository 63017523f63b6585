# Simulates students.csv and writes other programs' analyses of it to expected.json.
# Usage, in this directory: Rscript generate.R
suppressMessages({
  library(survey)
  library(mitools)
  library(quantreg)
  library(WeMix)
})

set.seed(1)
zone_count <- 15
school_size <- 10
pv_count <- 3
school <- rep(seq_len(2 * zone_count), each = school_size)
row_count <- length(school)
draw_by_school <- function(sd) rnorm(2 * zone_count, 0, sd)[school]

students <- data.frame(
  school = school,
  zone = (school + 1) %/% 2,
  unit = school %% 2,
  school_weight = round(runif(2 * zone_count, 1, 3), 3)[school],
  within_weight = round(runif(row_count, 0.6, 1.4), 3),
  female = rbinom(row_count, 1, 0.5),
  x = round(rnorm(row_count), 3)
)
students$weight <- students$school_weight * students$within_weight
theta <- draw_by_school(0.6) + (0.4 + draw_by_school(0.5)) * students$x - 0.2 * students$female +
  rnorm(row_count, 0, 0.8)
for (pv in seq_len(pv_count)) {
  students[[paste0("pv", pv)]] <- round(theta + rnorm(row_count, 0, 0.3), 4)
}
write.csv(students, "students.csv", row.names = FALSE, quote = FALSE)

replicate_weights <- sapply(seq_len(zone_count), function(zone) {
  students$weight * ifelse(students$zone == zone, 2 * students$unit, 1)
})
design_builders <- list(
  taylor = function(data) svydesign(~school, strata = ~zone, weights = ~weight, data = data),
  replicate = function(data) {
    svrepdesign(
      data = data, weights = ~weight, repweights = replicate_weights, type = "other",
      scale = 1, rscales = 1, mse = TRUE
    )
  }
)

control <- glm.control(epsilon = 1e-15, maxit = 200)
fit_binary <- function(link) {
  family <- quasibinomial(link)
  function(design) {
    do.call(svyglm, list(I(theta >= 0) ~ x + female, design, family = family, control = control))
  }
}
statistics <- list(
  mean = function(design) svyby(~theta, ~female, design, svymean, covmat = TRUE),
  gaussian = function(design) svyglm(theta ~ x + female, design),
  logit = fit_binary("logit"),
  probit = fit_binary("probit")
)
fit_quantile <- function(design) {
  withReplicates(design, function(w, data) {
    coef(rq(theta ~ x + female, tau = 0.75, data = cbind(data, w = w)[w > 0, ], weights = w))
  })
}

pool_statistic <- function(statistic, build_design) {
  fits <- lapply(seq_len(pv_count), function(pv) {
    statistic(build_design(cbind(students, theta = students[[paste0("pv", pv)]])))
  })
  pooled <- MIcombine(lapply(fits, function(fit) as.numeric(coef(fit))), lapply(fits, vcov))
  estimate <- as.numeric(coef(pooled))
  list(estimate = estimate, covariance = matrix(vcov(pooled), length(estimate)))
}
pooled <- lapply(design_builders, function(builder) lapply(statistics, pool_statistic, builder))
pooled$replicate$quantile <- pool_statistic(fit_quantile, design_builders$replicate)

fit_two_level <- function(formula) {
  fit <- mix(formula, students, weights = c("weight", "school_weight"))
  list(
    estimate = unname(fit$coef), se = unname(fit$SE),
    variances = fit$varDF$vcov[is.na(fit$varDF$var2)], loglik = fit$lnl
  )
}
two_level <- list(
  intercept = fit_two_level(pv1 ~ x + female + (1 | school)),
  slope = fit_two_level(pv1 ~ x + female + (1 + x | school))
)

packages <- c("survey", "mitools", "quantreg", "WeMix")
versions <- sapply(packages, function(name) format(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(
  list(versions = versions, pooled = pooled, two_level = two_level), "expected.json",
  digits = 13, auto_unbox = TRUE, pretty = TRUE
)
