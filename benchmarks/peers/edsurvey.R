# One analysis of the NAEP Primer, with every PV in the sampling variance. The columns are read
# into memory before the clock starts.
suppressMessages(library(EdSurvey))
task <- commandArgs(trailingOnly = TRUE)[1]
file <- readNAEP(system.file("extdata/data", "M36NT2PM.dat", package = "NAEPprimer"))
scales <- if (task == "correlation") c("algebra", "geometry") else "composite"
columns <- c(scales, "dsex", "b017451", "origwt", "repgrp1", "jkunit")
primer <- getData(file, columns, addAttributes = TRUE, dropOmittedLevels = FALSE)
model <- composite ~ dsex + b017451
coefficients <- function(fit) list(fit$coefmat$coef, fit$coefmat$se)

work <- function() switch(task,
  "table" = edsurveyTable(model, primer, jrrIMax = Inf)$data[c("MEAN", "SE(MEAN)")],
  "levels" = {
    found <- achievementLevels(c("composite", "dsex"), aggregateBy = "dsex", data = primer,
                               returnCumulative = TRUE, jrrIMax = Inf)$discrete
    found[c("Percent", "StandardError")]
  },
  "percentiles" = {
    found <- percentile("composite", c(10, 25, 50, 75, 90), primer, jrrIMax = Inf,
                        pctMethod = "symmetric", confInt = FALSE)
    list(found$estimate, found$se)
  },
  "linear regression" = coefficients(lm.sdf(model, primer, jrrIMax = Inf)),
  "linear regression, Taylor" = coefficients(lm.sdf(model, primer, varMethod = "Taylor")),
  "logistic regression" = coefficients(
    logit.sdf(I(composite >= 299) ~ dsex + b017451, data = primer, jrrIMax = Inf)),
  "quantile regression" = coefficients(rq.sdf(model, primer, tau = 0.8, jrrIMax = Inf)),
  "correlation" = cor.sdf("algebra", "geometry", primer, jrrIMax = Inf)[c("correlation", "se")]
)

# A quick task runs twice and the better time counts, since the first also loads code.
time <- system.time(found <- work())
if (sum(time[1:2]) < 5) time <- pmin(time, system.time(work()))
result <- list(cpu = sum(time[1:2]), wall = time[[3]], estimate = found[[1]], se = found[[2]])
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA), "\n", sep = "")
