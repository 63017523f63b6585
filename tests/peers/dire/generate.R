# Simulates a small assessment and fits it with Dire. Run in this directory: Rscript generate.R
# Writes students.csv, items.csv, scales.csv and expected.json, which test_dire.py reads.
suppressMessages({library(Dire); library(jsonlite)})
set.seed(20230)

STRATUM_COUNT <- 15
PSU_SIZE <- 16
STUDENT_COUNT <- 2 * STRATUM_COUNT * PSU_SIZE
D <- 1.7
CORRELATION <- 0.85

scales <- data.frame(scale = c("algebra", "geometry", "number"), location = c(280, 275, 285),
                     multiplier = c(35, 32, 38), weight = c(0.5, 0.3, 0.2))

# Each scale has four 3PL items, three 2PL items and two GPCM items with three categories.
items <- do.call(rbind, lapply(scales$scale, function(scale) {
  model <- rep(c("3pl", "2pl", "gpcm"), c(4, 3, 2))
  location <- round(rnorm(9, sd = 0.8), 2)
  data.frame(item = paste0(substr(scale, 1, 3), 1:9), scale = scale, model = model, D = D,
             a = round(runif(9, 0.6, 1.3), 2), b = ifelse(model == "gpcm", NA, location),
             c = ifelse(model == "3pl", round(runif(9, 0.1, 0.25), 2), NA),
             b1 = ifelse(model == "gpcm", location - 0.5, NA),
             b2 = ifelse(model == "gpcm", location + 0.5, NA))
}))

students <- data.frame(id = seq_len(STUDENT_COUNT),
                       stratum = rep(seq_len(STRATUM_COUNT), each = 2 * PSU_SIZE),
                       psu = rep(1:2, each = PSU_SIZE, times = STRATUM_COUNT),
                       weight = round(runif(STUDENT_COUNT, 0.5, 2), 2),
                       x = round(rnorm(STUDENT_COUNT), 2), female = rbinom(STUDENT_COUNT, 1, 0.5))
psu_effect <- rep(rnorm(2 * STRATUM_COUNT, sd = 0.3), each = PSU_SIZE)
theta <- 0.3 * students$x - 0.2 * students$female + psu_effect +
  0.85 * matrix(rnorm(3 * STUDENT_COUNT), ncol = 3) %*% chol(CORRELATION + (1 - CORRELATION) * diag(3))
colnames(theta) <- scales$scale

# Three booklets, each of which omits a third of every scale's items.
for (index in seq_len(nrow(items))) {
  item <- items[index, ]
  if (item$model == "gpcm") {
    logits <- D * item$a * outer(theta[, item$scale], c(item$b1, item$b2), "-")
    odds <- exp(cbind(0, logits[, 1], rowSums(logits)))
    score <- apply(odds, 1, function(row) sample(0:2, 1, prob = row))
  } else {
    guessing <- if (is.na(item$c)) 0 else item$c
    probability <- guessing + (1 - guessing) * plogis(D * item$a * (theta[, item$scale] - item$b))
    score <- rbinom(STUDENT_COUNT, 1, probability)
  }
  students[[item$item]] <- ifelse(students$id %% 3 == index %% 3, NA, score)
}
for (name in c("students", "items", "scales")) {
  write.csv(get(name), paste0(name, ".csv"), row.names = FALSE, na = "", quote = FALSE)
}

fit_dire <- function(outcome, low, high, node_count) {
  selected <- if (outcome == "composite") items else items[items$scale == outcome, ]
  responses <- na.omit(data.frame(id = students$id, key = rep(selected$item, each = STUDENT_COUNT),
                                  score = unlist(students[selected$item], use.names = FALSE)))
  dichotomous <- with(selected[selected$model != "gpcm", ], data.frame(
    ItemID = item, test = "composite", subtest = scale, slope = a, difficulty = b,
    guessing = ifelse(is.na(c), 0, c), D = D))
  polytomous <- with(selected[selected$model == "gpcm", ], data.frame(
    ItemID = item, test = "composite", subtest = scale, slope = a, itemLocation = (b1 + b2) / 2,
    d1 = (b2 - b1) / 2, d2 = (b1 - b2) / 2, D = D, scorePoints = 2))
  reporting <- with(scales[scales$scale %in% selected$scale, ], data.frame(
    test = "composite", subtest = scale, location = location, scale = multiplier,
    subtestWeight = weight))
  # For a composite, mml evaluates its own call again in another frame, so pass values, not names.
  do.call("mml", list(
    formula = reformulate(c("x", "female"), outcome), stuItems = responses, stuDat = students[1:6],
    idVar = "id", dichotParamTab = dichotomous, polyParamTab = polytomous, testScale = reporting,
    Q = node_count, minNode = low, maxNode = high, weightVar = "weight", strataVar = "stratum",
    PSUVar = "psu"))
}

summarize_fit <- function(outcome, grid) {
  fit <- fit_dire(outcome, grid[1], grid[2], grid[3])
  table <- summary(fit, varType = "Taylor")$coefficients
  result <- list(grid = grid, terms = rownames(table), estimate = unname(table[, "Estimate"]),
                 se = unname(table[, "StdErr"]))
  if (outcome == "composite") result else c(result, list(dof = unname(table[, "dof"]), loglik = fit$LogLik))
}

outcomes <- c(scales$scale, "composite")
expected <- list(
  dire_version = as.character(packageVersion("Dire")),
  fine_grid = list(algebra = summarize_fit("algebra", c(-8, 8, 201))),
  usual_grid = setNames(lapply(outcomes, summarize_fit, grid = c(-4, 4, 34)), outcomes))
write_json(expected, "expected.json", auto_unbox = TRUE, digits = I(12), pretty = TRUE)
