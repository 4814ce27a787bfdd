"""An Elastic Horovod program that saves to disk only on notice, and reports its progress."""

import time
from pathlib import Path

import horovod.torch as hvd
import tidegate_notice

control = Path(__file__).parent
tidegate_notice.FIRST_REPORT_AFTER = 1
hvd.init()


@hvd.elastic.run
def train(state):
    while not hvd.broadcast_object((control / "hurry").exists()):
        time.sleep(0.1)
        state.step += 1
        if hvd.rank() == 0:
            with (control / "steps").open("a") as steps:
                print(state.step, file=steps)
        tidegate_notice.report(state.step, 10_000)
        if tidegate_notice.given():
            time.sleep(3)
            if hvd.rank() == 0:
                (control / "checkpoint").write_text(str(state.step))
            tidegate_notice.leave()
        state.commit()


saved = control / "checkpoint"
train(hvd.elastic.TorchState(step=int(saved.read_text()) if saved.exists() else 0))
