# Conditioning with base R and TAM: dummies, prcomp, a latent regression and plausible values.
# Usage: Rscript tam_condition.R STUDENTS.csv ITEMS.csv. The last line printed is JSON.
suppressMessages({library(TAM); library(data.table); library(jsonlite)})
paths <- commandArgs(trailingOnly = TRUE)
students <- as.data.frame(fread(paths[1]))
items <- as.data.frame(fread(paths[2]))
scales <- unique(items$scale)
set.seed(1)

spent <- system.time({
  questions <- lapply(students[grep("^q", names(students))], factor)
  dummies <- do.call(cbind, lapply(questions, function(f) diag(nlevels(f))[f, ]))
  pca <- prcomp(dummies, scale. = TRUE)
  count <- min(which(cumsum(pca$sdev^2) >= 0.8 * sum(pca$sdev^2))[1], 0.05 * nrow(students))
  slopes <- array(0, c(nrow(items), 2, length(scales)))
  slopes[cbind(seq_len(nrow(items)), 2, match(items$scale, scales))] <- items$a
  fit <- tam.mml(students[items$item], Y = pca$x[, seq_len(count)], B = slopes,
                 xsi.fixed = cbind(seq_len(nrow(items)), items$a * items$b),
                 beta.fixed = FALSE, verbose = FALSE,
                 control = if (length(scales) > 2) list(snodes = 1500) else list())
  drawn <- tam.pv(fit, nplausible = 10, verbose = FALSE)$pv[-1]
})
by_scale <- function(f) sapply(seq_along(scales), function(k) {
  mean(sapply(drawn[grep(paste0("Dim", k, "$"), names(drawn))], f))
})
cat("\n", toJSON(list(cpu = spent[["user.self"]] + spent[["sys.self"]], wall = spent[["elapsed"]],
                      mean = I(by_scale(mean)), sd = I(by_scale(sd))), auto_unbox = TRUE), "\n")
