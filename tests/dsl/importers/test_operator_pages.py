import runpy


def test_the_manual_lists_the_operators_of_the_code(pytestconfig):
    pages = runpy.run_path(pytestconfig.rootpath / "docs" / "list_operators.py")["pages"]()
    assert len(pages) == 4
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "run: python docs/list_operators.py"
