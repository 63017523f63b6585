# Simulates two tests with known item parameters, and scores them with TAM and mirt.
# Run in this directory: Rscript generate.R. It rewrites every CSV file here and versions.txt.
suppressMessages({
  library(TAM)
  library(mirt)
})
set.seed(1)
PERSON_COUNT <- 120
ITEM_COUNT <- 12
MISSING_RATE <- 0.15
NODES <- seq(-8, 8, length.out = 161)

write_table <- function(table, name) {
  is_real <- vapply(table, is.double, logical(1))
  table[is_real] <- lapply(table[is_real], round, 8)
  write.csv(table, paste0(name, ".csv"), row.names = FALSE, quote = FALSE, na = "")
}

simulate_items <- function(models) {
  model <- rep(models, length.out = ITEM_COUNT)
  is_polytomous <- model %in% c("gpcm", "grm")
  location <- round(rnorm(ITEM_COUNT, 0, 0.8), 2)
  data.frame(
    item = sprintf("item%02d", seq_len(ITEM_COUNT)),
    model = model,
    a = round(runif(ITEM_COUNT, 0.7, 1.8), 2),
    b = ifelse(is_polytomous, NA, location),
    c = ifelse(model == "3pl", round(runif(ITEM_COUNT, 0.1, 0.25), 2), NA),
    b1 = ifelse(is_polytomous, location - 0.6, NA),
    b2 = ifelse(is_polytomous, location + 0.6, NA)
  )
}

# A mirt model with the parameters of `items` and a standard normal population.
build_mirt_model <- function(items) {
  is_polytomous <- is.na(items$b)
  placeholder <- sapply(is_polytomous, function(flag) rep(0:(1 + flag), length.out = 6))
  colnames(placeholder) <- items$item
  item_types <- unname(c("2pl" = "2PL", "3pl" = "3PL", gpcm = "gpcm", grm = "graded")[items$model])
  values <- mirt(placeholder, 1, item_types, pars = "values")
  for (row in split(items, items$item)) {
    parameters <- switch(row$model,
      "2pl" = c(d = -row$a * row$b),
      "3pl" = c(d = -row$a * row$b, g = row$c),
      gpcm = c(d1 = -row$a * row$b1, d2 = -row$a * (row$b1 + row$b2)),
      grm = c(d1 = -row$a * row$b1, d2 = -row$a * row$b2)
    )
    parameters <- c(parameters, a1 = row$a)
    for (name in names(parameters)) {
      values$value[values$item == row$item & values$name == name] <- parameters[[name]]
    }
  }
  mirt(placeholder, 1, item_types, pars = values, TOL = NaN, verbose = FALSE)
}

simulate_responses <- function(model) {
  responses <- simdata(model = model, Theta = matrix(rnorm(PERSON_COUNT)))
  responses[runif(length(responses)) < MISSING_RATE] <- NA
  colnames(responses) <- extract.mirt(model, "itemnames")
  responses
}

score_with_mirt <- function(model, responses) {
  columns <- lapply(c(eap = "EAP", map = "MAP", mle = "ML"), function(method) {
    fscores(
      model,
      method = method, response.pattern = responses, quadpts = length(NODES),
      theta_lim = range(NODES)
    )
  })
  data.frame(
    eap = columns$eap[, "F1"], eap_se = columns$eap[, "SE_F1"],
    map = columns$map[, "F1"], mle = columns$mle[, "F1"]
  )
}

# A TAM model with the 2PL and GPCM parameters of `items` held fixed.
fit_tam_model <- function(items, responses, ...) {
  is_polytomous <- is.na(items$b)
  slopes <- array(cbind(0, items$a, 2 * items$a * is_polytomous), c(ITEM_COUNT, 3, 1))
  steps <- na.omit(c(t(items$a * cbind(ifelse(is_polytomous, items$b1, items$b), items$b2))))
  tam.mml(
    responses,
    B = slopes, xsi.fixed = cbind(seq_along(steps), steps), verbose = FALSE, ...,
    control = list(nodes = NODES, conv = 1e-9, convD = 1e-10, maxiter = 5000)
  )
}

score_with_tam <- function(model, responses) {
  estimate <- function(is_weighted) {
    tam.wle(model, WLE = is_weighted, convM = 1e-10, Msteps = 200, progress = FALSE)
  }
  wle <- estimate(TRUE)
  mle <- estimate(FALSE)
  # TAM adjusts extreme sum scores, whose maximum likelihood estimate is infinite.
  shortfall <- sweep(responses, 2, apply(responses, 2, max, na.rm = TRUE))
  has_maximum <- rowSums(responses, na.rm = TRUE) > 0 & rowSums(shortfall, na.rm = TRUE) < 0
  data.frame(
    wle = wle$theta, wle_se = wle$error,
    mle = ifelse(has_maximum, mle$theta, NA), mle_se = ifelse(has_maximum, mle$error, NA),
    eap = model$person$EAP, eap_se = model$person$SD.EAP
  )
}

items <- simulate_items(c("2pl", "gpcm"))
responses <- simulate_responses(build_mirt_model(items))
write_table(items, "tam_items")
write_table(as.data.frame(responses), "tam_responses")
standard_normal <- fit_tam_model(
  items, responses,
  beta.fixed = cbind(1, 1, 0), variance.fixed = cbind(1, 1, 1)
)
write_table(score_with_tam(standard_normal, responses), "tam_scores")
free_population <- fit_tam_model(items, responses, beta.fixed = FALSE)
item_fit <- msq.itemfit(free_population)$itemfit
write_table(
  data.frame(item = item_fit$item, infit = item_fit$Infit, outfit = item_fit$Outfit),
  "tam_item_fit"
)
write_table(data.frame(eap = unname(free_population$EAP.rel)), "tam_reliability")

items <- simulate_items(c("3pl", "grm", "2pl", "gpcm"))
model <- build_mirt_model(items)
responses <- simulate_responses(model)
write_table(items, "mirt_items")
write_table(as.data.frame(responses), "mirt_responses")
write_table(score_with_mirt(model, responses), "mirt_scores")

writeLines(
  c(R.version.string, paste("TAM", packageVersion("TAM")), paste("mirt", packageVersion("mirt"))),
  "versions.txt"
)
