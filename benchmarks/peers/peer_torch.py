"""A plain PyTorch loop over clients, with one reused model and a running sum."""

import numpy as np
import torch
import workloads as wl
from torch import nn


class Net(nn.Module):
    def __init__(self, model):
        super().__init__()
        if model == "mlp":
            self.layers = nn.Sequential(
                nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
            )
        else:
            self.layers = nn.Sequential(
                nn.Unflatten(1, (1, 28, 28)),
                nn.Conv2d(1, 10, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Conv2d(10, 20, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Linear(50, 10),
            )  # fmt: skip
        self.to(memory_format=torch.channels_last)  # faster convolution and pooling on a CPU
        self.assign(torch.from_numpy(a) for layer in wl.initial_layers(model) for a in layer)

    @torch.no_grad()
    def assign(self, values):
        for p, value in zip(self.parameters(), values, strict=True):
            p.copy_(value)

    def loss(self, x, y):
        return nn.functional.cross_entropy(self.layers(x), y)

    @torch.no_grad()
    def evaluate(self, x, y):
        return self.loss(torch.from_numpy(x), torch.from_numpy(y)).item()


def make_client(net, w):
    """Return a function from the server's weights and a client's batches to its update."""
    params = list(net.parameters())
    optimizer = torch.optim.SGD(params, lr=wl.CLIENT_LR)

    def gradient(weights, batches):  # `net` must already hold `weights`; it is left unchanged
        return torch.autograd.grad(net.loss(*batches[0]), params)

    def delta(weights, batches):
        net.assign(weights)
        for x, y in batches:
            optimizer.zero_grad()
            net.loss(x, y).backward()
            optimizer.step()
        return [start - end.detach() for start, end in zip(weights, params, strict=True)]

    return gradient if w.algorithm == "fedsgd" else delta


def client_batches(x, y):
    return [
        list(zip(xs, ys, strict=True))
        for xs, ys in zip(torch.from_numpy(x), torch.from_numpy(y), strict=False)
    ]


def main():
    args = wl.make_parser(__doc__).parse_args()
    w = wl.WORKLOADS[args.workload]
    train, probe = wl.load(args.data, w)
    clients = client_batches(*train)
    net = Net(w.model)
    client_update = make_client(net, w)
    weights = [p.detach().clone() for p in net.parameters()]
    rng = np.random.default_rng(1)

    def run_round():
        total = [torch.zeros_like(p) for p in weights]
        for h, batches in zip(wl.fading(rng, w.clients), clients, strict=True):
            for t, u in zip(total, client_update(weights, batches), strict=True):
                t.add_(u, alpha=h)
        for p, t in zip(weights, total, strict=True):
            p -= w.server_lr * (t / w.clients + torch.from_numpy(wl.noise(rng, p.shape)))
        net.assign(weights)

    before = net.evaluate(*probe)
    ticks = wl.time_rounds(run_round, args.rounds)
    wl.report("torch", args.workload, ticks, before, net.evaluate(*probe))


if __name__ == "__main__":
    main()
