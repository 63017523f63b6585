"""Loading a saved fit or calibration."""

import zipfile

import pyarrow as pa

from proficio.errors import ProficioError
from proficio.io.atomic import PathLike
from proficio.models.calibration.result import Calibration
from proficio.models.calibration.schema import decode_calibration
from proficio.models.imputation.pooling import PooledModel
from proficio.models.regression.pooled_result import PooledFit
from proficio.models.regression.result import Fit
from proficio.models.serialization.archive import read_archive
from proficio.models.serialization.fit_schema import decode_fit

# What the zip, JSON, Arrow and NumPy readers and the schemas raise for malformed contents.
_MALFORMED_FILE_ERRORS = (
    zipfile.BadZipFile,
    pa.ArrowException,
    LookupError,
    TypeError,
    ValueError,
    EOFError,
)


def load(path: PathLike) -> Fit | Calibration:
    """Load a saved model. Nothing in the file is run as code.

    Args:
        path: A file that `Fit.save` or `Calibration.save` wrote, in this release or an earlier one.

    Returns:
        A `Fit` or `Calibration` that gives the same tables and plausible values as the saved one.

    Raises:
        ProficioError: If the file cannot be read, is not a saved model, or has a newer format.

    Examples:
        >>> import proficio as pf
        >>> fit = pf.latent_regression("theta ~ x", pf.simulate(200, items=6, seed=1))
        >>> fit.save("fit.zip")
        >>> pf.load("fit.zip").table().equals(fit.table())
        True
    """
    try:
        return _read_model(path)
    except ProficioError:
        raise
    except OSError as error:
        raise ProficioError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _MALFORMED_FILE_ERRORS as error:
        raise ProficioError(f"{path} is not a model that proficio saved, or is damaged.") from error


def _read_model(path: PathLike) -> Fit | Calibration:
    archive = read_archive(path)
    if archive.calibration is None:
        model = decode_fit(archive, path)
        return PooledFit(model) if isinstance(model, PooledModel) else Fit(model)
    return Calibration(decode_calibration(archive, path))
