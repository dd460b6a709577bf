"""How ranges are grouped into Ray's tasks."""

import pytest

from lakeloc.engine.ray.streaming import group_into_tasks


@pytest.mark.parametrize(("n_ranges", "cores"), [(1, 2), (7, 64), (140, 2), (14_000, 64)])
def test_tasks_cover_the_ranges_in_order_and_leave_no_core_without_work(n_ranges, cores):
    tasks = list(group_into_tasks(range(n_ranges), cores))
    assert [own for task in tasks for own in task] == list(range(n_ranges))
    assert [len(task) for task in tasks[-cores:]] == [1] * min(cores, n_ranges)
    assert len(tasks) <= n_ranges / 8 + 8 * cores
