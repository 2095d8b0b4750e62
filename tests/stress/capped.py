"""Runs the CLI under caps on its memory and its processor time, which a busy machine does not stretch."""

import resource


def caps(mebibytes, cpu_seconds):
    """Options for `tg.run`. RLIMIT_DATA counts the heap and private writable mappings, but not the libraries' code."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))

    return dict(preexec_fn=cap)
