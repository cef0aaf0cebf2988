import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from cps_train.estimators.kernel_machine import fit_svc, merge_repeats
from cps_train.estimators.pairwise_svm import PairwiseSvm
from cps_train.estimators.reduced_set import reduced_sets
from cps_train.estimators.tree_svm import BalancedTreeSvm

CENTRES = np.array([[0, 0], [2, 0], [0, 2], [2.5, 2.5]])


def blobs(rows, seed):
    return make_blobs(rows, centers=CENTRES, random_state=seed)


@pytest.mark.parametrize("kind", [PairwiseSvm, BalancedTreeSvm])
def test_probabilities_are_close_to_the_true_ones(kind):
    values, _ = blobs(1000, 1)
    truth = softmax(-np.square(values[:, None] - CENTRES).sum(axis=2) / 2, axis=1)
    probabilities = kind(gamma=0.1).fit(*blobs(1200, 0)).predict_proba(values)
    assert np.abs(probabilities - truth).mean() < 0.04


def test_pairwise_svm_labels_as_libsvm_does():
    values, _ = blobs(1000, 1)
    ours, theirs = (kind(C=3, gamma=0.2).fit(*blobs(600, 0)).predict(values) for kind in (PairwiseSvm, SVC))
    assert np.mean(ours == theirs) > 0.96


def test_two_classes_get_scikit_learns_platt_probabilities():
    values, labels = make_blobs(900, centers=CENTRES[:2], random_state=0)
    theirs = CalibratedClassifierCV(SVC(gamma=0.2), ensemble=False).fit(values, labels).predict_proba(values)
    assert PairwiseSvm(gamma=0.2).fit(values, labels).predict_proba(values) == pytest.approx(theirs, abs=0.03)


@pytest.mark.parametrize("kind", [PairwiseSvm, BalancedTreeSvm])
def test_a_few_rows_that_recur_are_learnt_with_confidence(kind):
    # Each value lies between two of the other class, so without its repeats it would be misjudged.
    values = np.arange(14).repeat(30)[:, None]
    labels = values[:, 0] % 2
    probabilities = kind(C=10, gamma=1).fit(values, labels).predict_proba(values)
    assert probabilities[np.arange(len(labels)), labels].min() > 0.95


def test_merged_repeats_give_the_same_svm():
    values, labels = blobs(400, 0)
    values, positive = values.round(), labels > 1
    distinct = merge_repeats(values, positive)
    assert len(distinct[0]) < 100
    plain = SVC(C=2, gamma=0.5).fit(values, positive).decision_function(values)
    assert fit_svc(*distinct, 2, 0.5).decision_function(values) == pytest.approx(plain, abs=0.01)


def test_a_reduced_set_is_the_projection_onto_its_vectors():
    random = np.random.default_rng(0)
    vectors, weights = random.normal(size=(40, 4)), random.normal(size=(40, 3))
    sets = list(reduced_sets(vectors, weights, 0.5, [5, 20, 99]))
    assert [len(chosen) for chosen, _ in sets] == [5, 20, 40]
    for chosen, new_weights in sets:
        expected = np.linalg.solve(rbf_kernel(chosen, gamma=0.5), rbf_kernel(chosen, vectors, 0.5) @ weights)
        assert new_weights == pytest.approx(expected, abs=1e-8)


def test_a_few_vectors_stand_in_for_hundreds():
    values, labels = blobs(600, 0)
    full, small = (PairwiseSvm(gamma=0.2, max_vectors=most).fit(values, labels) for most in (None, 32))
    assert len(small.vectors_) == 32 < len(full.vectors_) / 10
    assert small.predict_proba(values) == pytest.approx(full.predict_proba(values), abs=0.05)


def test_tree_groups_take_turns_to_claim_the_nearest_class():
    # 0 and 20 lie farthest apart. 0 claims 1, 20 has to take 3, and then 2 goes to the first group.
    values = np.repeat([0.0, 1, 2, 3, 20], 2)[:, None]
    assert BalancedTreeSvm().fit(values, values[:, 0].astype(int)).sides_.tolist() == [
        [1, 1, 1, -1, -1],
        [1, 1, -1, 0, 0],
        [1, -1, 0, 0, 0],
        [0, 0, 0, -1, 1],
    ]


def test_tree_groups_move_their_centre_as_they_grow():
    # Class 3 is nearer to class 0 than class 4 is, but once 0 has claimed 1, their centre is nearer to 4.
    centres = np.array([[0, 0], [1, 4], [20, 0], [3, -4], [4, 4], [19, 0]])
    assert BalancedTreeSvm().fit(centres, np.arange(6)).sides_[0].tolist() == [1, 1, -1, -1, 1, -1]
