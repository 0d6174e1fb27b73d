"""Has each kernel planned with `Size`s for all its sizes, which otherwise happens only after they have changed."""

import contextlib

from ortwgpu.providers.webgpu.kernel.sizes import NoGeneralPlan
from ortwgpu.providers.webgpu.planning.descriptions import Integers, TensorFacts
from ortwgpu.providers.webgpu.planning.general import GeneralPlan
from ortwgpu.providers.webgpu.planning.planner import Planner


def _other(facts, axes):
    def changed(numbers):
        return tuple(each + (axis in axes or axis - len(numbers) in axes) for axis, each in enumerate(numbers))

    if type(facts) is TensorFacts and facts.constant is False:
        strides = tuple(each + 1 for each in facts.strides[:-1]) + facts.strides[-1:]
        offset = facts.offset + (0 in axes)
        return facts._replace(shape=changed(facts.shape), strides=strides, offset=offset, nbytes=facts.nbytes + 1)
    return facts._replace(elements=changed(facts.elements)) if type(facts) is Integers else facts


def try_general_plans(patch):
    learn_from = Planner._learn_from

    def after_trying(planner, facts, plan):
        # Each input goes alone too, since the size of one may end the kernel before it comes to another's.
        inputs = range(len(facts))
        others = dict.fromkeys(
            tuple(_other(each, axes) if at in free else each for at, each in enumerate(facts))
            for axes in ({0}, {1}, {-2}, {-1}, range(99))
            for free in (inputs, *([at] for at in inputs[:8]))
        )
        for other in others:
            with contextlib.suppress(NoGeneralPlan):
                GeneralPlan(planner._call, [other, facts], plan)
        learn_from(planner, facts, plan)

    patch.setattr(Planner, "_learn_from", after_trying)
