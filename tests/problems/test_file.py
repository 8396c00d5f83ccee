import pytest
from pytest import approx

from torchlin import SettingError
from torchlin.problems import File

CLEAN = "eigenvalue,weight,multiplicity\n0.25,2,3\n1.5,-1,1\n"


def read(tmp_path, content):
    path = tmp_path / "données (1).csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return File(path=path).at(10)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "# " + CLEAN.replace(",", " ") + "# as numpy.savetxt writes it\n",
        CLEAN.replace("\n", ",,\n\n,,\n"),
        "\ufeff" + CLEAN.upper(),
        "Each eigenvalue and weight, by hand\n\n" + CLEAN,
        'note,"Weight",eigenvalue\n"a, b",2,0.25\n,2,.25\n,1,15e-1\n,-2,0.25\n,7,0\n',
        ",eigenvalues,energy,multiplicity\n0,1.5,1.5,1.0\n1,0.25,1,3.0",
    ],
)
def test_tables_as_people_save_them_give_one_spectrum(tmp_path, content):
    lam, energy = read(tmp_path, content).coordinates([1, 2, 3, 4, 5])
    assert list(lam) == [1.5, 0.25, 0.25, 0.25, 0]
    assert list(energy) == approx([1.5, 1, 1, 1, 0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "\n-1,1,1", "row 5: eigenvalue -1 is negative"),
        ("eigenvalue,energy\n1,-1", "row 2: energy -1 is negative"),
        (CLEAN + "1,,1", "row 4: weight is missing"),
        (CLEAN + "1,1", "row 4: multiplicity is missing"),
        (CLEAN + "one,1,1", "row 4: eigenvalue 'one' is not"),
        (CLEAN + "#N/A,1,1", "row 4: eigenvalue '#N/A' is not"),
        (CLEAN + "nan,1,1", "row 4: eigenvalue 'nan' is not"),
        (CLEAN + "1,1,2.5", "row 4: multiplicity 2.5 is not a count"),
        (CLEAN + "0,5,1,1", "row 4 has more cells"),
        (CLEAN.replace(",", ";") + "1;1;1,000", "row 4: multiplicity 1,000 may be"),
        (CLEAN + "1,1,1.000", "row 4: multiplicity 1.000 may be"),
        ("eigenvalue,energy\n0,1", "row 2: the eigenvalue is 0"),
        ("eigenvalue,weight,energy\n1,1,1", "both weight and energy"),
        ("eigenvalue,weight,Weight\n1,1,1", "two columns named weight"),
        ("eigenvalue,weight,multiplicty\n1,1,1", "multiplicty would be ignored"),
        ("eigenvalue,weight\n", "no rows"),
        ("1,2\n", "no row names the columns"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_faults_are_refused_with_their_cause(tmp_path, content, cause):
    with pytest.raises(SettingError, match=cause):
        read(tmp_path, content)
