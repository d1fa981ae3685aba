import io

import torch

from monai_vstain.engines import Soap


def fit(optimizer, weight, steps, start=0):
    """The error left in a regression whose inputs are strongly correlated."""
    random = torch.Generator().manual_seed(0)
    inputs = torch.randn(256, 12, generator=random) * torch.logspace(0, -2.5, 12)
    inputs = inputs @ torch.linalg.qr(torch.randn(12, 12, generator=random)).Q
    wanted = inputs @ torch.randn(12, 4, generator=random)
    for step in range(start, start + steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
        optimizer.zero_grad()
        loss = (inputs @ weight.T - wanted).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_it_beats_adam_on_correlated_inputs():
    ours, theirs = (torch.zeros(4, 12, requires_grad=True) for _ in range(2))
    assert (
        fit(Soap([ours], betas=(0.9, 0.9), refresh=8), ours, 200)
        < fit(torch.optim.Adam([theirs], betas=(0.9, 0.9)), theirs, 200) / 10
    )


def test_without_bases_it_is_adamw():
    ours, theirs = (torch.zeros(4, 12, requires_grad=True) for _ in range(2))
    fit(Soap([ours], weight_decay=0.1, max_side=8), ours, 20)
    fit(torch.optim.AdamW([theirs], betas=(0.9, 0.99), weight_decay=0.1, eps=1e-10), theirs, 20)
    torch.testing.assert_close(ours, theirs)


def test_its_state_resumes_exactly():
    straight, resumed = (torch.zeros(4, 12, requires_grad=True) for _ in range(2))
    fit(Soap([straight], refresh=4), straight, 20)
    first, second, file = Soap([resumed], refresh=4), Soap([resumed]), io.BytesIO()
    fit(first, resumed, 10)
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    fit(second, resumed, 10, start=10)
    assert torch.equal(straight, resumed)


def test_a_factored_basis_also_beats_adam_on_a_convolution():
    random = torch.Generator().manual_seed(0)
    noise = torch.nn.functional.avg_pool2d(torch.randn(8, 6, 14, 14, generator=random), 3, 1)
    images = torch.einsum("bchw,cd->bdhw", noise, torch.eye(6) * 0.1 + 1)
    wanted = torch.conv2d(images, torch.randn(4, 6, 3, 3, generator=random))

    def error(kind, **options):
        weight = torch.zeros(4, 6, 3, 3, requires_grad=True)
        optimizer = kind([weight], betas=(0.9, 0.9), **options)
        for step in range(200):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 200)
            optimizer.zero_grad()
            (loss := (torch.conv2d(images, weight) - wanted).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert error(Soap, refresh=8, factored=True) < error(torch.optim.Adam) / 10
