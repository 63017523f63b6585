"""Array types and general numerical routines, which know nothing of assessments."""
