"""Runs the CLI under caps on its memory and time."""

import resource


def caps(mebibytes, seconds):
    """Options for `tg.run`. RLIMIT_DATA counts the heap and private writable mappings, but not the libraries' code."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20, mebibytes << 20))

    return dict(preexec_fn=cap, timeout=seconds)
