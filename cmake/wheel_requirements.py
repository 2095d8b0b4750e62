"""Gives scikit-build-core the wheel's requirements, which name the releases that it is built against."""

from importlib.metadata import version
from importlib.util import find_spec


def dynamic_metadata(field: str, settings: object = None) -> list[str] | dict[str, list[str]]:
    if field == "dependencies":
        # torch warns when it is imported without NumPy. huggingface_hub fetches models by name, and has `hf` from 0.34.
        return [f"torch=={version('torch').partition('+')[0]}", "numpy", "huggingface_hub>=0.34", "tqdm"]
    if not find_spec("pyarrow"):
        return {}
    # Its libraries' names hold the first two numbers.
    return {"parquet": [f"pyarrow=={'.'.join(version('pyarrow').split('.')[:2])}.*"]}
