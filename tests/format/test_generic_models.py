from typing import Generic, TypeVar

import pydantic

from flask_queueing import Job
from tests.support.site import ran

pytest_plugins = ["tests.support.site_fixtures"]

T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Export(Job):
    page: Page[int]

    def handle(self):
        ran.append((type(self.page), self.page.items))


def test_a_generic_model_may_be_made_with_or_without_its_parameter(site):
    Export(Page(items=[1])).dispatch()
    Export(Page[int](items=[2])).dispatch()
    site.work()
    assert ran == [(Page, [1]), (Page[int], [2])]
