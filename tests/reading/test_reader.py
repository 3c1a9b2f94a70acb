import pytest

from colpali_rag import InputError, read_pages
from tests.support import SAMPLE


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"image_size": 0}, "image_size"),
        ({"limits": {"max_pages": 2}}, "limits"),
        ({"password": 1234}, "password"),
        ({"name": "other.pdf"}, "name="),
        ({"root": ""}, "path is empty"),
    ],
)
def test_a_bad_option_is_refused_before_the_first_page_is_asked_for(option, message):
    with pytest.raises(InputError, match=message):
        read_pages(SAMPLE, **option)


def test_a_root_for_bytes_is_named_as_having_no_effect(caplog):
    pages = read_pages(SAMPLE.read_bytes(), name="a.pdf", root=SAMPLE.parent, image_size=64)
    assert "root has no effect" in caplog.text
    assert {page.source for page in pages} == {"a.pdf"}
