import random


def pytest_addoption(parser):
    parser.addoption("--slice", type=int, metavar="N", help="Runs only the limits, and N architectures of each sweep.")


def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("slice")) is None:
        return
    sweeps, kept = {}, []
    for item in items:
        if "model_type" in item.fixturenames:
            sweeps.setdefault(item.function, []).append(item)
        elif item.path.name in ("test_limits.py", "test_architectures.py"):
            kept.append(item)
    items[:] = kept + [
        item for sweep in sweeps.values() for item in random.Random(0).sample(sweep, min(count, len(sweep)))
    ]
