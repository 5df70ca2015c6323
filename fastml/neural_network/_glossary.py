"""The docstring entries that the two networks share."""

from fastml._core import docstrings

documented = docstrings.documented.extended("""
y.classes : array-like of shape (n_samples,) or (n_samples, n_labels)
    Each sample's class, or a matrix of 0 and 1 with a column for each label.
hidden_layer_sizes : sequence of int, default=(100,)
    The number of units in each hidden layer.
activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
    The function that the hidden units apply.
solver : {"adam", "sgd"}, default="adam"
    Adam, or stochastic gradient descent with momentum. "lbfgs" raises an error.
alpha : float, default=0.0001
    The strength of the L2 penalty on the weights.
batch_size : int or "auto", default="auto"
    The number of rows behind each step. "auto" is 200.
learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
    How the rate of "sgd" changes. "invscaling" divides it by the rows seen to the power `power_t`. "adaptive"
    divides it by 5 whenever training stalls, until it is below 1e-6.
learning_rate_init : float, default=0.001
    The first learning rate. If training diverges, `fit` raises a ValueError.
power_t : float, default=0.5
    The power of "invscaling".
max_iter : int, default=200
    The most epochs in one `fit`. Running out of them gives a warning.
shuffle : bool, default=True
    Whether each epoch takes the rows in a new order.
tol : float, default=1e-4
    The least fall in the loss, or rise in the validation score, that counts as progress.
warm_start : bool, default=False
    Whether `fit` goes on from the weights and the optimiser's state of the last fit.
momentum : float, default=0.9
    The share of its last step that "sgd" carries into the next.
nesterovs_momentum : bool, default=True
    Whether "sgd" uses Nesterov's form of momentum.
early_stopping : bool, default=False
    Whether to judge progress by the `score` of rows that are held out, and keep the weights that scored best.
validation_fraction : float, default=0.1
    The share of the rows that `early_stopping` holds out.
beta_1 : float, default=0.9
    The decay of Adam's running mean of the gradients.
beta_2 : float, default=0.999
    The decay of Adam's running mean of their squares.
epsilon : float, default=1e-8
    What Adam adds to its divisor to keep it from 0.
n_iter_no_change : int, default=10
    Training stalls after more than this many epochs in a row without progress.
max_fun : int, default=15000
    It changes nothing, as it belongs to "lbfgs".
dropout : float, default=0.0
    The share of the hidden units that is silenced for each training row.
coefs_ : list of ndarray
    Each layer's weights, of shape (units in, units out).
intercepts_ : list of ndarray
    Each layer's biases.
n_layers_ : int
    The number of layers, counting the input and the output.
n_outputs_ : int
    The number of output units.
out_activation_ : str
    The function that they apply.
n_iter_ : int
    The number of epochs in the last call.
t_ : int
    The number of rows trained on, over all epochs.
loss_curve_ : list of float
    The training loss of each epoch.
loss_ : float
    The last of those.
best_loss_ : float or None
    The least of those, or None with `early_stopping`.
validation_scores_ : list of float or None
    With `early_stopping`, the score of the held-out rows after each epoch.
best_validation_score_ : float or None
    The greatest of those.
""")
