"""Recovery of item parameters and reporting constants from published plausible values.

A published PV is a draw from the student's posterior, so (PV, responses) has the joint distribution
of (theta, responses). Regressing each item's responses on the PVs therefore estimates its
parameters on the reporting scale.

1. `requests` finds what a study lacks, and checks that it has the responses and PVs.
2. `item_curves` bins the PVs into expected counts, and runs one M-step on them.
3. `estimation` does so for the pooled sample and for each country, and transforms the parameters so
   that the fitted population has the mean and SD of the PVs.
4. `api` caches the result and puts it in the study's item table and scale table.
"""
