"""Gives scikit-build-core the wheel's requirements, which name the releases that it is built against."""

from importlib.metadata import version
from importlib.util import find_spec


def dynamic_metadata(field: str, settings: object = None) -> list[str]:
    # torch warns when it is imported without NumPy. huggingface_hub fetches models by name; before 1.0, its
    # program heeds only the last of several patterns.
    wanted = [f"torch=={version('torch').partition('+')[0]}", "numpy", "huggingface_hub>=1.0"]
    if find_spec("pyarrow"):  # Its libraries' names hold the first two numbers.
        wanted.append(f"pyarrow=={'.'.join(version('pyarrow').split('.')[:2])}.*")
    return wanted
