from truepost.wording import counted, listed


def test_a_list_is_cut_only_past_its_limit():
    assert listed("abc", most=3) == "a, b, c"
    assert listed(range(1002), most=2) == "0, 1 and 1,000 more"


def test_only_one_is_singular():
    assert [counted(n, "row") for n in (0, 1, 2)] == ["0 rows", "1 row", "2 rows"]
