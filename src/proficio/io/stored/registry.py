"""The data formats that proficio writes, by file extension."""

from proficio.io.stored.delimited import CSV, TSV
from proficio.io.stored.excel import EXCEL
from proficio.io.stored.parquet import PARQUET
from proficio.io.stored.rds import RDS
from proficio.io.stored.readstat import SPSS, STATA

FORMATS = frozendict(
    {
        ".csv": CSV,
        ".tsv": TSV,
        ".parquet": PARQUET,
        ".xlsx": EXCEL,
        ".sav": SPSS,
        ".dta": STATA,
        ".rds": RDS,
    }
)
