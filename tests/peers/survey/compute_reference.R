# Write reference.csv and replicate_factors.csv from data.csv, with R's survey and mitools.
# Run from this directory: Rscript compute_reference.R
suppressPackageStartupMessages({
  library(survey)
  library(mitools)
})

data <- read.csv("data.csv", stringsAsFactors = TRUE)
data$psu <- 2 * data$stratum + data$unit
# Five strata of six PSUs, and the same with one PSU in a stratum of its own.
data$region <- (data$stratum - 1) %/% 3
data$lonely_region <- ifelse(data$psu == 2, -1, data$region)
pv_names <- paste0("pv", 1:5)

build_design <- function(strata) {
  svydesign(ids = ~psu, strata = strata, weights = ~weight, data = data)
}
paired <- build_design(~stratum)
# mse = TRUE centres the replicates on the full-sample estimate, as the agencies do.
replicated <- list(
  jk1 = as.svrepdesign(build_design(NULL), type = "JK1", mse = TRUE),
  # With two PSUs in a stratum, JKn is the full paired jackknife.
  full_jackknife = as.svrepdesign(paired, type = "JKn", mse = TRUE),
  brr = as.svrepdesign(paired, type = "BRR", mse = TRUE),
  fay = as.svrepdesign(paired, type = "Fay", fay.rho = 0.3, mse = TRUE)
)
half_factors <- sapply(1:15, function(zone) ifelse(data$stratum == zone, 2 * data$unit, 1))
designs <- c(replicated, list(
  half_jackknife = svrepdesign(
    data = data, weights = ~weight, repweights = half_factors, combined.weights = FALSE,
    type = "other", scale = 1, rscales = 1, mse = TRUE
  ),
  taylor = paired,
  taylor_regions = build_design(~region),
  single_psu_drop = build_design(~lonely_region),
  single_psu_center = build_design(~lonely_region),
  single_psu_average = build_design(~lonely_region)
))
lonely_rules <- c(
  single_psu_drop = "remove", single_psu_center = "adjust", single_psu_average = "average"
)

control <- glm.control(epsilon = 1e-14, maxit = 100)
analyses <- list(
  mean = function(design) svymean(~y, design),
  mean_by_sex = function(design) svyby(~y, ~sex, design, svymean, covmat = TRUE),
  linear = function(design) svyglm(y ~ x + sex, design),
  logit = function(design) {
    # glm's covariance uses the weights of its previous iteration, so restart at the solution.
    model <- I(y >= 500) ~ x + sex
    fit <- svyglm(model, design, family = quasibinomial(), control = control)
    if (inherits(design, "svyrep.design")) return(fit)
    do.call(svyglm, list(model, design, family = quasibinomial(), start = coef(fit)))
  }
)

rows <- list()
for (design_name in names(designs)) {
  rule <- if (design_name %in% names(lonely_rules)) lonely_rules[[design_name]] else "fail"
  options(survey.lonely.psu = rule)
  for (analysis_name in names(analyses)) {
    fits <- lapply(pv_names, function(pv_name) {
      design <- designs[[design_name]]
      design$variables$y <- data[[pv_name]]
      analyses[[analysis_name]](design)
    })
    pooled <- MIcombine(lapply(fits, coef), lapply(fits, function(fit) as.matrix(vcov(fit))))
    rows[[length(rows) + 1]] <- data.frame(
      design = design_name, analysis = analysis_name, term = names(coef(fits[[1]])),
      first_estimate = as.vector(coef(fits[[1]])), first_se = as.vector(SE(fits[[1]])),
      estimate = as.vector(coef(pooled)), se = sqrt(as.vector(diag(vcov(pooled))))
    )
  }
}
write.csv(do.call(rbind, rows), "reference.csv", row.names = FALSE, quote = FALSE)

# Each PSU's factor in every stored replicate, from which the tests rebuild the weights.
first_rows <- !duplicated(data$psu)
factors <- data[first_rows, c("stratum", "unit")]
for (design_name in c("jk1", "brr", "fay")) {
  design_factors <- as.matrix(weights(replicated[[design_name]], "replication"))[first_rows, ]
  colnames(design_factors) <- paste0(design_name, "_", seq_len(ncol(design_factors)))
  factors <- cbind(factors, design_factors)
}
write.csv(factors, "replicate_factors.csv", row.names = FALSE, quote = FALSE)

versions <- sapply(c("survey", "mitools"), function(name) format(packageVersion(name)))
writeLines(c(R.version.string, paste(names(versions), versions)), "versions.txt")
