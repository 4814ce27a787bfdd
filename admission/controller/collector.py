"""Keeps the garbage collector's pauses short. The view has no cycles, and scanning it only stalls passes."""

import gc
import time

LONGEST_PAUSE = 0.025
YOUNG_OBJECTS = 20_000  # more than one chunk of a list decodes to, so that those die unscanned


def freeze_what_lasts() -> None:
    """From now on, whatever survives a slow collection is left out of later ones.

    Reference counting still frees it. Only the few cycles that are alive at such a moment are never freed,
    and those moments come only while the view grows.
    """
    began = 0.0

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.process_time()
        elif time.process_time() - began > LONGEST_PAUSE:
            gc.freeze()

    gc.set_threshold(YOUNG_OBJECTS)
    gc.callbacks.append(on_collection)
