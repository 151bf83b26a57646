import pytest

from jglmm import studies

CONFIG = """
replicates = 7
[design]
family = "poisson"
subjects = 20
visits = [3, 5]
beta = { x1 = 1 }
sd = { Intercept = 0.5 }
[grid]
p = [2, 4]
[grid.noise]
low = { rho = 0.1 }
high = { rho = 0.9, effect_correlation = 0.2 }
[methods.default]
[methods.lasso]
kind = "penalised"
penalty = "lasso"
[quick]
replicates = 2
design = { subjects = 5 }
"""


def load(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "study.toml").write_text(text, encoding=encoding)
    return studies.load(tmp_path / "study.toml", **options)


def test_a_grid_crosses_its_axes(tmp_path):
    study = load(tmp_path, CONFIG)
    assert list(study.designs) == ["p=2, low", "p=2, high", "p=4, low", "p=4, high"]
    design = study.designs["p=4, high"]
    assert (design.p, design.rho, design.subjects, study.replicates) == (4, 0.9, 20, 7)
    assert study.methods == {
        "default": studies.Select(),
        "lasso": studies.Penalised(penalty="lasso"),
    }
    quick = load(tmp_path, CONFIG, quick=True)
    assert (quick.replicates, quick.designs["p=2, low"].subjects) == (2, 5)
    assert load(tmp_path, CONFIG, replicates=3).replicates == 3


def test_how_a_file_is_saved_or_spelled_changes_nothing(tmp_path):
    other = CONFIG.replace("x1 = 1", "x1 = 1.0").replace("[design]", "[design]\ndispersion = 1")
    saved = load(tmp_path, other.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert saved.config() == load(tmp_path, CONFIG).config()
    with pytest.raises(studies.StudyError, match="not UTF-8"):
        load(tmp_path, CONFIG, encoding="utf-16")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("replicates = 7", "replicats = 7", "'replicats' in .*did you mean 'replicates'"),
        ("subjects = 20", "subject = 20", "'subject' in design 'p=2, low'.*mean 'subjects'"),
        ("subjects = 5", "subjcts = 5", "did you mean 'subjects'"),
        ("penalty =", "penality =", "in method 'lasso'; did you mean 'penalty'"),
        ('"penalised"', '"penalized"', "did you mean 'penalised'"),
        ("[methods.default]", '[methods.default]\nrefit = "lapace"', "did you mean 'laplace'"),
        ('"poisson"', '"poison"', "unknown family 'poison'"),
        ('"lasso"', '"ridge"', "method 'lasso'.*ridge"),
        ("x1 = 1", "x3 = 1", "unknown column 'x3' in beta"),
        ("x1 = 1", "x1 = nan", "x1 of beta .* finite number"),
        ("subjects = 20", 'subjects = "20"', "subjects .* whole number"),
        ("subjects = 20", "subjects = 2_000_000_000", "exceed 1,000,000,000 values"),
        ("[3, 5]", "[5, 3]", "visits must be"),
        ("[3, 5]", "4", "visits .* must be a list"),
        ("rho = 0.9", "rho = 1", "rho must be between"),
        ("rho = 0.9", "p = 9", "one key on two axes"),
        ("p = [2, 4]", "p = []", "is empty"),
        ("p = [2, 4]", "", "needs 'p'"),
        ("replicates = 7", "replicates = 0", "replicates must be 1"),
        ("replicates = 7", 'show = ["rsme"]', "did you mean 'rmse'"),
        ("[design]", "[design", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(studies.StudyError, match=words):
        load(tmp_path, CONFIG.replace(old, new))
