from resmatch_jax.reporting.html import Section, render_report


def test_report_escapes_all_text():
    name = "<b>cell & co</b>"
    page = render_report(name, [Section(name, name, [{name: name}])]).decode()
    assert "<b>" not in page and page.count("&lt;b&gt;cell &amp; co") == 6
