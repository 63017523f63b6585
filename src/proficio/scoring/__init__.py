"""Person scores, reliability and classical item statistics."""
