"""A DistributedDataParallel job on made-up data, which loses no step when it is resized. It uses GPUs if any.

The global batch depends only on the step, and the ranks share it out. So the job learns the same model
however often it is resized, and the learning rate needs no adjusting.
"""

import argparse
import os

import tidegate_notice
import torch
import torch.distributed as dist

FEATURES, CLASSES = 32, 10

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--batch-size", type=int, default=256, help="over all ranks")
parser.add_argument("--checkpoint", default="/checkpoints/elastic-torchrun.pt", help="on shared storage")
parser.add_argument("--save-every", type=int, default=1000, help="the most steps that a dead node can cost")
parser.add_argument("--log-every", type=int, default=100)
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
truth = torch.randn(FEATURES, CLASSES)
layers = torch.nn.Sequential(torch.nn.Linear(FEATURES, 64), torch.nn.Tanh(), torch.nn.Linear(64, CLASSES))
model = torch.nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

done = 0
if os.path.exists(args.checkpoint):
    done, weights, momentum = torch.load(args.checkpoint, map_location=device)
    model.load_state_dict(weights)
    optimizer.load_state_dict(momentum)


def save(step):
    if rank == 0:
        torch.save((step, model.state_dict(), optimizer.state_dict()), f"{args.checkpoint}.new")
        os.replace(f"{args.checkpoint}.new", args.checkpoint)


class MyShareOfBatches(torch.utils.data.Dataset):
    def __getitem__(self, step):
        inputs = torch.randn(args.batch_size, FEATURES, generator=torch.Generator().manual_seed(step))
        return inputs[rank::ranks], (inputs[rank::ranks] @ truth).argmax(dim=1)


steps = range(done + 1, args.steps + 1)
loader = torch.utils.data.DataLoader(MyShareOfBatches(), batch_size=None, sampler=steps, num_workers=1)
for step, (inputs, labels) in enumerate(loader, steps.start):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device), reduction="sum")
    (loss * ranks / args.batch_size).backward()  # DistributedDataParallel averages over the ranks.
    optimizer.step()
    if step % args.log_every == 0:
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step} ranks {ranks} loss {total / args.batch_size:.6f}", flush=True)
    if step % args.save_every == 0:
        save(step)
    if tidegate_notice.given():
        save(step)
        tidegate_notice.leave()

save(args.steps)
dist.destroy_process_group()
