"""A model from the command line, and inputs for it."""

import numpy as np


def add_model_arguments(parser):
    parser.add_argument("model", help="an .onnx file, such as MiniLM's")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="of a named input dimension")
    parser.add_argument("--runs", type=int, default=15)


def sized_feeds(session, sizes):
    """The session's example feeds, repeated or cut to the sizes."""
    sizes, feeds = dict(each.split("=") for each in sizes), session.example_feeds()
    if unknown := sizes.keys() - {dim for each in session.get_inputs() for dim in each.shape}:
        raise SystemExit(f"No input has a dimension {unknown.pop()!r}.")
    for each in session.get_inputs():
        shape = [int(sizes.get(dim, size)) for dim, size in zip(each.shape, feeds[each.name].shape)]
        feeds[each.name] = np.resize(feeds[each.name], shape)
    print(", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items()))
    return feeds
