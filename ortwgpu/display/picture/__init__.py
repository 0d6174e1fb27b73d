from ortwgpu.errors import Unimplemented


def graph_picture(stage, region, around=None, radius=3):
    raise Unimplemented("The graph picture is not written yet.")


def overview(stage, **options):
    return []


picture_blocks = overview
