# Simulates students.csv and writes other programs' models of it to expected.json.
# Usage, in this directory: Rscript generate.R
suppressMessages({
  library(survey)
  library(mitools)
  library(nnet)
  library(lme4)
  library(WeMix)
})

set.seed(2)
region_count <- 16
school_count <- 4 * region_count
pv_count <- 2
school <- rep(seq_len(school_count), each = 10)
region <- (school - 1) %/% 4 + 1
row_count <- length(school)

students <- data.frame(
  region = region,
  school = school,
  zone = (school + 1) %/% 2,
  unit = school %% 2,
  region_weight = round(runif(region_count, 1, 2), 2)[region],
  female = rbinom(row_count, 1, 0.5),
  x = round(rnorm(row_count), 2)
)
students$school_weight <- students$region_weight * round(runif(school_count, 0.7, 1.5), 1)[school]
students$weight <- students$school_weight * round(runif(row_count, 0.6, 1.4), 1)
theta <- rnorm(region_count, 0, 0.6)[region] + rnorm(school_count, 0, 0.6)[school] +
  (0.5 + rnorm(school_count, 0, 0.4)[school] + rnorm(region_count, 0, 0.4)[region]) * students$x -
  0.2 * students$female + rnorm(row_count, 0, 0.8)
for (pv in seq_len(pv_count)) {
  students[[paste0("pv", pv)]] <- round(theta + rnorm(row_count, 0, 0.3), 3)
}
write.csv(students, "students.csv", row.names = FALSE, quote = FALSE)
students <- read.csv("students.csv")

# Fay's method, with two replicates for each zone.
zones <- rep(seq_len(school_count / 2), 2)
signs <- rep(c(1, -1), each = school_count / 2)
replicate_weights <- mapply(function(zone, sign) {
  students$weight * (1 + (students$zone == zone) * sign * (students$unit - 0.5))
}, zones, signs)
design_builders <- list(
  taylor = function(data) svydesign(~school, strata = ~zone, weights = ~weight, data = data),
  replicate = function(data) {
    svrepdesign(
      data = data, weights = ~weight, repweights = replicate_weights, type = "other",
      scale = 2, rscales = 1, mse = TRUE
    )
  }
)

control <- glm.control(epsilon = 1e-15, maxit = 200)
fit_glm <- function(formula, design, family) {
  do.call(svyglm, list(formula, design, family = family, control = control))
}
select_terms <- function(fit, index = seq_along(coef(fit))) {
  list(estimate = as.numeric(coef(fit))[index], covariance = unname(as.matrix(vcov(fit))[index, index]))
}
statistics <- list(
  poisson = function(design) select_terms(fit_glm(band ~ x + female, design, quasipoisson())),
  offset = function(design) {
    select_terms(fit_glm(band ~ x + female + offset(log(region)), design, quasipoisson()))
  },
  ordinal = function(design) {
    fit <- svyolr(factor(band) ~ x + female, design, control = list(reltol = 1e-15, maxit = 1000))
    select_terms(fit)
  },
  absorbed = function(design) select_terms(svyglm(theta ~ x + female + factor(school), design), 2:3)
)
fit_multinomial <- function(design) {
  select_terms(withReplicates(design, function(w, data) {
    fit <- multinom(
      factor(band) ~ x + female, cbind(data, w = w), weights = w, trace = FALSE, reltol = 1e-16,
      maxit = 1000
    )
    as.numeric(t(coef(fit)))
  }))
}

pool_statistic <- function(statistic, build_design) {
  fits <- lapply(seq_len(pv_count), function(pv) {
    theta <- students[[paste0("pv", pv)]]
    statistic(build_design(cbind(students, theta = theta, band = (theta > -0.5) + (theta > 0.7))))
  })
  pooled <- MIcombine(lapply(fits, `[[`, "estimate"), lapply(fits, `[[`, "covariance"))
  estimate <- as.numeric(coef(pooled))
  list(estimate = estimate, covariance = matrix(vcov(pooled), length(estimate)))
}
pooled <- lapply(design_builders, function(builder) lapply(statistics, pool_statistic, builder))
pooled$replicate$multinomial <- pool_statistic(fit_multinomial, design_builders$replicate)

students$passed <- as.integer(students$pv1 > 0)
fit_wemix <- function(formula, weights, ...) {
  fit <- mix(formula, students, weights = weights, ...)
  list(
    estimate = unname(fit$coef), se = unname(fit$SE)[seq_along(fit$coef)],
    variances = fit$varDF$vcov[is.na(fit$varDF$var2)], loglik = fit$lnl
  )
}
three_weights <- c("weight", "school_weight", "region_weight")
wemix <- list(
  three_level = fit_wemix(pv1 ~ x + female + (1 | school) + (1 | region), three_weights),
  three_level_slopes = fit_wemix(
    pv1 ~ x + female + (1 + x | school) + (1 + x | region), three_weights
  ),
  logit = fit_wemix(
    passed ~ x + female + (1 | school), three_weights[1:2], family = binomial(), nQuad = 25
  )
)

fit_lme4 <- function(fit) {
  components <- as.data.frame(VarCorr(fit))
  list(
    estimate = unname(fixef(fit)), variances = components$vcov[is.na(components$var2)],
    loglik = as.numeric(logLik(fit))
  )
}
binary_formula <- passed ~ x + female + (1 | school)
lme4 <- list(
  three_level = fit_lme4(lmer(pv1 ~ x + female + (1 | school) + (1 | region), students, REML = FALSE)),
  logit = fit_lme4(glmer(binary_formula, students, binomial(), nAGQ = 25)),
  probit = fit_lme4(glmer(binary_formula, students, binomial("probit"), nAGQ = 25))
)

packages <- c("survey", "mitools", "nnet", "lme4", "WeMix")
versions <- sapply(packages, function(name) format(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(
  list(versions = versions, pooled = pooled, wemix = wemix, lme4 = lme4), "expected.json",
  digits = 13, auto_unbox = TRUE, pretty = TRUE
)
