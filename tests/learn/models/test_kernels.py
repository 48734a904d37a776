import pytest
import torch

from churnviz.learn.models.kernels import ByteDropout, SegmentSum, run_gru
from churnviz.learn.models.optimizer import MAX_GRADIENT_NORM, WEIGHT_DECAY, OneCycleAdamW


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def assert_equal_with_gradients(actual, expected, inputs):
    weights = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad((output * weights).sum(), inputs) for output in (actual, expected))
    )


@pytest.mark.parametrize("step_count", [1, 7])
def test_the_gru_equals_torchs(step_count):
    gru = torch.nn.GRU(5, 4).double()
    inputs = torch.randn(3, step_count, 5, dtype=torch.double, requires_grad=True)
    state = torch.randn(3, 4, dtype=torch.double, requires_grad=True)
    assert_equal_with_gradients(
        run_gru(gru, inputs.transpose(0, 1), state),
        gru(inputs.transpose(0, 1), state[None])[0],
        [inputs, state, *gru.parameters()],
    )


@pytest.mark.parametrize("indices", [[1, 1, 1, 3, 4, 4], []])
def test_the_segment_sum_equals_index_add(indices):
    segment = torch.tensor(indices, dtype=torch.long)
    values = torch.randn(len(segment), 3, requires_grad=True)
    assert_equal_with_gradients(
        SegmentSum.apply(values, segment, segment.bincount(minlength=7)),
        torch.zeros(7, 3).index_add(0, segment, values),
        [values],
    )


def test_dropout_zeroes_its_share_of_every_column_and_keeps_the_mean():
    dropout, ones = ByteDropout(0.3), torch.ones(20_000, 16)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.3] * 16, abs=0.015)
    assert dropped.mean().item() == pytest.approx(1, abs=0.005)
    assert dropout.eval()(ones) is ones


def test_the_optimizer_follows_torchs_one_cycle_schedule():
    target, step_count = 5 * torch.randn(8), 200
    ours, theirs = (torch.zeros(8, requires_grad=True) for _ in range(2))
    optimizer = OneCycleAdamW([ours], 0.02, step_count)
    reference = torch.optim.AdamW([theirs], weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(reference, 0.02, step_count, pct_start=0.15)
    for _ in range(step_count):
        optimizer.minimize_loss((ours - target).square().sum())
        reference.zero_grad()
        (theirs - target).square().sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], MAX_GRADIENT_NORM)
        reference.step()
        schedule.step()
    assert ours.abs().max() > 1
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02)
