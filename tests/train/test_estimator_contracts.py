import pytest
from imblearn.utils.estimator_checks import parametrize_with_checks as with_sampler_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from cps_train.estimators.boosted import BoostedTrees
from cps_train.estimators.box_plot import BoxPlotDiscretiser
from cps_train.estimators.ciks import Ciks
from cps_train.estimators.columns import DropConstant, KeepColumns
from cps_train.estimators.focal import FocalLightGbm
from cps_train.estimators.gain_ratio import GainRatioWeights
from cps_train.estimators.lgp import LgpSelector
from cps_train.estimators.mars import MarsSelector
from cps_train.estimators.mean_filler import MeanFiller
from cps_train.estimators.mrmr import Mrmr
from cps_train.estimators.naive_scaler import NaiveScaler
from cps_train.estimators.pairwise_svm import PairwiseSvm
from cps_train.estimators.rough_set import RoughSetSelector
from cps_train.estimators.smote import Smote
from cps_train.estimators.svdf import SvdfSelector
from cps_train.estimators.tree_svm import BalancedTreeSvm
from cps_train.estimators.value_difference import ValueDifferenceScaler

pytestmark = pytest.mark.filterwarnings("ignore:No features were selected")

SAMPLERS = [Smote(random_state=0), Ciks(random_state=0)]
ESTIMATORS = [
    BalancedTreeSvm(),
    BoostedTrees(rounds=10, random_state=0),
    BoxPlotDiscretiser(),
    DropConstant(),
    FocalLightGbm(n_estimators=10),
    GainRatioWeights(),
    KeepColumns(),
    LgpSelector(population=6, generations=2, random_state=0),
    MarsSelector(max_terms=5),
    MeanFiller(),
    Mrmr(),
    NaiveScaler(),
    PairwiseSvm(),
    RoughSetSelector(),
    SvdfSelector(),
    ValueDifferenceScaler(),
]


@parametrize_with_checks(ESTIMATORS + SAMPLERS)
def test_follows_scikit_learns_contract(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips.
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "check"),
    list(with_sampler_checks(SAMPLERS).args[1]),
    ids=with_sampler_checks([]).kwargs["ids"],
)
def test_follows_imbalanced_learns_contract(estimator, check):
    check(estimator)
