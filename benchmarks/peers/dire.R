# Dire on the NAEP Primer. Usage: Rscript dire.R DIRECTORY OUTCOME PV_COUNT
# DIRECTORY holds students.csv, items.csv and scales.csv. The last line printed is JSON.
suppressMessages({library(Dire); library(data.table); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)
directory <- arguments[1]; outcome <- arguments[2]; pv_count <- as.integer(arguments[3])
students <- fread(file.path(directory, "students.csv"), na.strings = "")
items <- fread(file.path(directory, "items.csv"))
scales <- fread(file.path(directory, "scales.csv"))
if (outcome != "composite") {
  items <- items[scale == outcome]
  scales <- scales[scale == outcome]
}

long <- melt(students[, c("id", items$item), with = FALSE][, lapply(.SD, as.numeric)],
             id.vars = "id", variable.name = "key", value.name = "score",
             variable.factor = FALSE, na.rm = TRUE)
covariates <- as.data.frame(students[id %in% long$id, .(id, dsex, b017451, origwt, repgrp1, jkunit)])
covariates$dsex <- relevel(factor(covariates$dsex), "Male")
covariates$b017451 <- relevel(factor(covariates$b017451), "Never or hardly ever")

binary <- items[model != "gpcm", .(ItemID = item, test = "composite", subtest = scale, slope = a,
                                   difficulty = b, guessing = fcoalesce(c, 0), D = D)]
# Dire takes fractional credit as a missing code with a value for each item.
credit <- long[score > 0 & score < 1, .(value = score[1]), by = .(ItemID = key)]
long[score > 0 & score < 1, score := 8]
binary[, `:=`(missingCode = 8, missingValue = fcoalesce(credit$value[match(ItemID, credit$ItemID)], 0))]
partial <- items[model == "gpcm"]
steps <- as.matrix(partial[, .(b1, b2, b3, b4)])
location <- rowMeans(steps, na.rm = TRUE)
partial <- data.frame(ItemID = partial$item, test = "composite", subtest = partial$scale,
                      slope = partial$a, itemLocation = location, D = partial$D,
                      scorePoints = rowSums(!is.na(steps)),
                      setNames(as.data.frame(location - steps), paste0("d", 1:4)))
reporting <- data.frame(test = "composite", subtest = scales$scale, location = scales$location,
                        scale = scales$multiplier, subtestWeight = scales$weight)

timing <- system.time({
  fit <- mml(reformulate(c("dsex", "b017451"), outcome), stuItems = as.data.frame(long),
             stuDat = covariates, idVar = "id", dichotParamTab = as.data.frame(binary),
             polyParamTab = partial, testScale = reporting, Q = 34, weightVar = "origwt",
             strataVar = "repgrp1", PSUVar = "jkunit")
  table <- summary(fit, varType = "Taylor")$coefficients
  if (pv_count > 0) drawn <- drawPVs(fit, npv = pv_count, verbose = FALSE)
})
cat("\n", toJSON(list(cpu = timing[["user.self"]] + timing[["sys.self"]], wall = timing[["elapsed"]],
                      terms = rownames(table), estimate = unname(table[, 1]),
                      se = unname(table[, 2])), auto_unbox = TRUE, digits = 10), "\n")
