# Scores from known 2PL items. Arguments: package, responses, items, method, scores to report.
arguments <- commandArgs(trailingOnly = TRUE)
responses <- as.matrix(read.csv(arguments[2]))
items <- read.csv(arguments[3])
method <- arguments[4]
intercept <- -items$a * items$b
suppressMessages(library(arguments[1], character.only = TRUE))

if (arguments[1] == "TAM") {
  slopes <- array(cbind(0, items$a), c(nrow(items), 2, 1))
  compute_scores <- function() {
    if (method == "wle") {
      model <- list(
        resp = replace(responses, is.na(responses), 0), resp.ind = 1 * !is.na(responses),
        AXsi = cbind(0, intercept), B = slopes, nitems = nrow(items), nstud = nrow(responses),
        ndim = 1, maxK = 2, pweights = rep(1, nrow(responses)), pid = seq_len(nrow(responses))
      )
      return(tam.mml.wle2(model, progress = FALSE)$theta)
    }
    tam.mml(
      responses, xsi.fixed = cbind(seq_along(intercept), -intercept), B = slopes,
      beta.fixed = cbind(1, 1, 0), variance.fixed = cbind(1, 1, 1), item.elim = FALSE,
      control = list(maxiter = 1, nodes = seq(-6, 6, length.out = 61)), verbose = FALSE
    )$person$EAP
  }
} else {
  values <- mirt(responses, 1, pars = "values")
  values$value[values$name == "a1"] <- items$a
  values$value[values$name == "d"] <- intercept
  model <- mirt(responses, 1, pars = values, TOL = NaN, verbose = FALSE)
  compute_scores <- function() fscores(model, method = toupper(method), full.scores.SE = TRUE)[, 1]
}

time <- system.time(scores <- compute_scores())
result <- list(
  cpu = time[["user.self"]] + time[["sys.self"]],
  wall = time[["elapsed"]],
  scores = unname(head(scores, as.integer(arguments[5])))
)
cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA, na = "null"), "\n")
