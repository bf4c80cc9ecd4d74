"""`tritonmf demo`."""

from __future__ import annotations

from tritonmf.cli.common import AsJson, Device, note, print_json
from tritonmf.cli.measuring import measure, print_figures

# Users, items and entries: large enough to time, and made in a second on a CPU.
SHAPE = (20_000, 10_000, 1_000_000)
K = 10


def demo(device: Device = "auto", as_json: AsJson = False) -> None:
    """Fit generated plays, and print quality, speed and a few recommendations."""
    import tritonmf as tmf

    note("Generating plays and fitting them. The first fit on a machine also compiles the kernels.")
    train, test = tmf.datasets.synthetic(SHAPE, device=device, implicit=True).split(test_size=0.2)
    model = tmf.ImplicitALS(device=device).fit(train)
    figures = measure(model, test, K)
    seconds = sum(record.seconds for record in model.history)
    lists = {user: model.recommend(user, k=5).items.tolist() for user in model.user_ids[:3].tolist()}
    if as_json:
        print_json({"plan": model.plan, "seconds": seconds, "test": figures, "recommendations": lists})
        return
    rate = len(train) * len(model.history) / seconds / 1e6
    print(f"{model.plan}\n")
    print(f"{len(model.history)} iterations in {seconds:.3f} s: {rate:,.0f} million entries a second\n")
    print_figures(model, figures, K)
    print()
    for user, items in lists.items():
        print(f"for user {user}: items {', '.join(map(str, items))}")
