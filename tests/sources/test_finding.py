from hypothesis import given
from hypothesis import strategies as st

from transforms_lib.sources.files.finding import name_key


@given(
    st.sampled_from(["", "images/", "C:\\photos/", "https://example.com/a%20b/", "../x.jpg/"]),
    st.text("aZ09_-. é", min_size=1, max_size=6).map("a{}1".format),
    st.sampled_from([".jpg", ".png", ".JPG", ".jpeg", ".xml", ".jpg.xml", ""]),
)
def test_every_name_of_one_image_has_one_key(folder, stem, ending):
    assert name_key(folder + stem + ending) == stem.lower()
