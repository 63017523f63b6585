# Item tables of mirt and TAM with their response probabilities, and those programs' probabilities
# for the tables that proficio wrote from items.csv. Run it in this directory, after
#   proficio parameters items.csv --to mirt --out written_mirt.csv
#   grep -v "3pl\|grm" items.csv > tam_items.csv
#   proficio parameters tam_items.csv --to tam --out written_tam.csv
suppressMessages({library(mirt); library(TAM)})
set.seed(1)
theta <- c(-2, 0.3, 1.5)
grid <- cbind(theta, c(1, -1, 0.5))
ability <- rnorm(300)
simulate <- function(steps) findInterval(ability + rlogis(300), seq(-1, 1, length.out = steps))
responses <- as.data.frame(lapply(c(q1 = 1, q2 = 1, q3 = 3, q4 = 2, q5 = 2), simulate))
results <- list()
record <- function(name, item, probabilities) {
  results[[length(results) + 1]] <<- data.frame(
    name, item, score = seq_len(ncol(probabilities)) - 1, node = t(probabilities)
  )
}

record_mirt <- function(name, fit) {
  nodes <- grid[, seq_len(extract.mirt(fit, "nfact")), drop = FALSE]
  for (item in extract.mirt(fit, "itemnames")) record(name, item, probtrace(extract.item(fit, item), nodes))
}
fit_mirt <- function(name, types, model = 1, data = responses) {
  fit <- suppressMessages(suppressWarnings(
    mirt(data, model, types, verbose = FALSE, technical = list(NCYCLES = 8))
  ))
  write.csv(coef(fit, simplify = TRUE)$items, paste0(name, ".csv"))
  record_mirt(name, fit)
  invisible(fit)
}
fit <- fit_mirt("mirt_mixed", c("2PL", "3PL", "gpcm", "nominal", "graded"))
write.csv(mod2values(fit), "mirt_mixed-values.csv")
write.csv2(coef(fit, simplify = TRUE), "mirt_mixed-list.csv")
fit <- fit_mirt("mirt_gpcm", c("2PL", "3PL", "gpcm", "nominal", "gpcm"))
write.table(coef(fit, simplify = TRUE, IRTpars = TRUE)$items, "mirt_gpcm-traditional.txt")
fit <- fit_mirt("mirt_graded", "graded")
write.csv(coef(fit, simplify = TRUE, IRTpars = TRUE)$items, "mirt_graded-traditional.csv")
fit_mirt("mirt_rating", "rsm", data = responses[4:5])
fit_mirt("mirt_dimensions", c("2PL", "2PL", "gpcm", "graded", "graded"), "F1 = 1-3\nF2 = 3-5")

record_tam <- function(name, fit) {
  # Except in tam.mml.3pl, the stored probabilities are those of the iteration before the last.
  probabilities <- if (inherits(fit, "tam.mml.3pl")) IRT.irfprob(fit) else TAM:::tam_calc_prob(
    seq_len(fit$nitems), fit$A, fit$AXsi, fit$B, fit$xsi$xsi, fit$theta, length(theta), fit$maxK
  )$rprobs
  for (item in colnames(fit$resp)) {
    scores <- seq_len(max(fit$resp[, item]) + 1)
    record(name, item, t(probabilities[match(item, colnames(fit$resp)), scores, ]))
  }
}
# TAM computes probabilities at its nodes, so those of the fit are the ones to compare at.
control <- list(nodes = theta, maxiter = 4, progress = FALSE)
write_tam <- function(name, fit) {
  write.csv(fit$item, paste0(name, ".csv"))
  record_tam(name, fit)
  invisible(fit)
}
fit <- write_tam("tam_gpcm", tam.mml.2pl(responses, irtmodel = "GPCM", control = control))
write.csv(fit$item_irt, "tam_gpcm-irt.csv")
fit <- write_tam("tam_pcm", tam.mml(responses, control = control))
write.csv(fit$xsi, "tam_pcm-xsi.csv")
write_tam("tam_rating", tam.mml(responses[4:5], irtmodel = "RSM", control = control))
write_tam("tam_nominal", tam.mml.2pl(responses, irtmodel = "2PL", control = control))
write_tam("tam_guessing", tam.mml.3pl(responses[1:2], guess = c(0.1, 0.2), control = control))

# The next two blocks are those of docs/item-tables.md.
items <- read.csv("written_mirt.csv", row.names = "item")
values <- mirt(responses[rownames(items)], 1, items$itemtype, pars = "values")
is_item <- values$class != "GroupPars"
values$value[is_item] <- as.matrix(items[-1])[cbind(values$item, values$name)[is_item, ]]
values$est[is_item] <- FALSE
fit <- mirt(responses[rownames(items)], 1, items$itemtype, pars = values, TOL = NaN)
record_mirt("written_mirt", fit)

items <- read.csv("written_tam.csv", row.names = "item")
xsi <- t(items[grep("^AXsi", names(items))])
xsi <- na.omit(c(diff(rbind(0, xsi))))
slopes <- cbind(0, as.matrix(items[grep("^B", names(items))]))
fit <- tam.mml(responses[rownames(items)], xsi.fixed = cbind(seq_along(xsi), xsi),
               B = array(slopes, c(dim(slopes), 1)), control = control)
record_tam("written_tam", fit)

write.csv(do.call(rbind, results), "probabilities.csv", row.names = FALSE)
writeLines(paste(c("mirt", "TAM"), c(packageVersion("mirt"), packageVersion("TAM"))), "versions.txt")
