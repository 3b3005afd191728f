"""Mistakes that a contributor could plausibly make, each with a test that must catch it."""

from calibration.faults.scratch import Fault

FAULTS = [
    # Densities
    Fault(
        "No Jacobian for the log of the noise",
        "_blocks/transforms/entrywise.py",
        "[0.0, 1.0, 0.75,",
        "[0.0, 0.0, 0.75,",
        "families/factor/test_model.py::test_compiled_density_is_the_models[ppca-0]",
    ),
    Fault(
        "A prior's constant dropped",
        "_blocks/priors/kinds.py",
        "alpha * np.log(beta) - gammaln(alpha)",
        "alpha * np.log(beta)",
        "families/factor/test_model.py::test_compiled_density_is_the_models[ppca-0]",
    ),
    Fault(
        "A Cholesky Jacobian's powers off by one",
        "_blocks/transforms/cholesky.py",
        "size + 1.0 - rows",
        "size - rows",
        "families/mixture/test_model.py::test_compiled_density_is_the_models[full]",
    ),
    Fault(
        "A gamma prior's scale read as its rate",
        "_blocks/priors/reading.py",
        'np.array(1 / found["beta"])',
        'np.array(found["beta"])',
        "families/statespace/test_model.py::test_compiled_density_is_the_models[spherical]",
    ),
    # Counts and covariates
    Fault(
        "A logit's proposal taken as symmetric",
        "_families/mixture/emissions/logit_kernels.py",
        "log_ratio -= (back / sd) ** 2 / 2",
        "log_ratio -= 0.5",
        "families/mixture/test_counts_and_covariates.py::test_geweke[ages1-0.0]",
    ),
    Fault(
        "A dispersion drawn without the counts' own term",
        "_families/mixture/emissions/count_kernels.py",
        "prior + own + counts",
        "prior + counts",
        "families/mixture/test_counts_and_covariates.py::test_geweke[None-0.0]",
    ),
    # Measurement models
    Fault(
        "No Jacobian for the gaps between thresholds",
        "_families/factor/measurement/items.py",
        "value += point[i]",
        "value += 0.0",
        "families/factor/test_measurement_samplers.py::test_the_sweep_keeps_the_joint_distribution[ordinal]",
    ),
    Fault(
        "A rescaling's Jacobian without the loadings",
        "_families/factor/measurement/expansion.py",
        "power -= self._change",
        "power -= 0 * self._change",
        "families/factor/test_measurement_samplers.py::test_the_sweep_keeps_the_joint_distribution[ordinal-groups]",
    ),
    Fault(
        "A row's proposal taken as symmetric",
        "_families/factor/measurement/sweep.py",
        "gain = after - before + backward - forward",
        "gain = after - before",
        "families/factor/test_measurement_samplers.py::test_the_sweep_keeps_the_joint_distribution[ordinal-noise]",
    ),
    # Modes and evidence
    Fault(
        "A swap's ratio halved",
        "_mcmc/ladder.py",
        "(ratios[j] - ratios[j + 1])",
        "(ratios[j] - ratios[j + 1]) / 2",
        "samplers/test_tempering.py::test_the_priors_ladder_is_exact",
    ),
    Fault(
        "A jump with no Jacobian",
        "_mcmc/jump.py",
        "lp - state.lp + before - mixture.log_density(state.proposal)",
        "lp - state.lp + 0 * before",
        "samplers/test_tempering.py::test_one_move_leaves_exact_draws_exact[jump]",
    ),
    Fault(
        "A trajectory that forgets how its metric was chosen",
        "_mcmc/hamiltonian.py",
        "correction += math.log(mixture.responsibilities[m])",
        "correction += 0.0",
        "samplers/test_tempering.py::test_one_move_leaves_exact_draws_exact[trajectory]",
    ),
    Fault(
        "A split without the probability of its reverse",
        "_families/mixture/collapsed.py",
        "log_ratio = self._deal(rng, labels, host, freed, False)",
        "log_ratio = 0.0",
        "families/mixture/test_modes.py::test_splits_and_merges_are_exact[3]",
    ),
    Fault(
        "Symmetric copies left out of the evidence",
        "_mcmc/ladder.py",
        "self.path.log_copies + ",
        "",
        "inference/test_evidence.py::test_each_family_counts_its_copies[ica]",
    ),
    Fault(
        "The evidence's error halved",
        "_mcmc/evidence.py",
        "between) / len(values))",
        "between) / len(values)) / 2",
        "inference/test_evidence.py::test_the_standard_errors_cover",
    ),
    # Samplers
    Fault(
        "A covariance's degrees of freedom off by one",
        "_families/mixture/emissions/dense.py",
        "prior.power[g, 0] - size - 1",
        "prior.power[g, 0] - size",
        "families/mixture/test_gibbs.py::test_geweke[full-gaps-0.0]",
    ),
    Fault(
        "The Jacobian of ICA's sweep off by one row",
        "_families/ica/family.py",
        "rows.total_weight,\n            conjugate,",
        "rows.total_weight - 1,\n            conjugate,",
        "families/ica/test_geweke.py::test_without_noise[['student_t', 'bimodal']-True-0.0]",
    ),
    Fault(
        "No Jacobian for rescaling the loadings",
        "_families/factor/expansion.py",
        "rows.counts.sum() - (len(rows.centre) if sampling else 0)",
        "rows.counts.sum()",
        "families/factor/test_geweke.py::test_geweke[ppca-compressed-0.0]",
    ),
    Fault(
        "A trajectory's change in kinetic energy negated",
        "_mcmc/samplers/split_hamiltonian.py",
        "kinetic - 0.5 * squared_norm(momentum)",
        "0.5 * squared_norm(momentum) - kinetic",
        "samplers/test_split_hamiltonian.py::test_exact_draws_stay_exact[1]",
    ),
    Fault(
        "SIR's weights ignore the proposal",
        "_mcmc/independent.py",
        "log_weight = lp - log_proposal",
        "log_weight = lp",
        "samplers/test_continuous.py::test_moments_and_quantiles_are_exact[pplatent-sir]",
    ),
    Fault(
        "The fitted mixture's proposal ratio swapped",
        "_mcmc/samplers/mixture_proposal.py",
        "before / self._density(proposal)",
        "self._density(proposal) / before",
        "samplers/test_mixture_proposal.py"
        "::test_a_poor_mixture_is_exact_and_a_fitted_one_is_accepted_more_often",
    ),
    Fault(
        "A user's proposal ratio swapped",
        "montecarlo/_hastings.py",
        "float(np.sum(self._logp(old, new))) - forward",
        "forward - float(np.sum(self._logp(old, new)))",
        "montecarlo/test_markov.py::test_an_asymmetric_proposal",
    ),
    Fault(
        "Langevin's way back uses the old gradient",
        "_mcmc/samplers/langevin.py",
        "(force[i] + new_force[i])",
        "(force[i] + force[i])",
        "montecarlo/test_markov.py::test_a_skewed_bounded_density[langevin-options3]",
    ),
    Fault(
        "Langevin's step adapts after warm-up",
        "_mcmc/samplers/langevin.py",
        "self._step.freeze()",
        "pass",
        "samplers/test_frozen.py::test_nothing_adapts_after_warm_up[langevin]",
    ),
    Fault(
        "Slice widths adapt after warm-up",
        "_mcmc/adaptation.py",
        'self._slicer.poke("adapting", False)',
        "pass",
        "samplers/test_frozen.py::test_nothing_adapts_after_warm_up[slice]",
    ),
    Fault(
        "A cycle ends only its first move's adaptation",
        "_mcmc/moves.py",
        "for part in self.moves:\n            part.freeze(",
        "for part in self.moves[:1]:\n            part.freeze(",
        "samplers/test_frozen.py::test_nothing_adapts_after_warm_up[random walk]",
    ),
    Fault(
        "Thinning hides NUTS's divergences",
        "_mcmc/stats.py",
        '"diverging": np.any,',
        "",
        "inference/test_thinned_nuts.py::test_skipped_transitions_still_count",
    ),
    Fault(
        "Thinned NUTS stores consecutive draws",
        "_mcmc/samplers/nuts.py",
        "positions[self._thin - 1 :: self._thin]",
        "positions[: len(positions) // self._thin]",
        "inference/test_thinned_nuts.py::test_it_keeps_every_third_draw_of_the_same_chain",
    ),
    Fault(
        "Alignment transposes where it should invert",
        "_families/statespace/alignment.py",
        'forward @ matrices["transition"] @ backward',
        'forward @ matrices["transition"] @ forward.mT',
        "families/statespace/test_alignment.py::test_copies_of_one_system_become_equal[full]",
    ),
    # Fits
    Fault(
        "A constant dropped from the ELBO",
        "_numerics/conjugates.py",
        "(prior._squares(self.mean) - 1).sum()",
        "prior._squares(self.mean).sum()",
        "families/mixture/test_variational.py"
        "::test_the_elbo_is_that_of_the_model_with_explicit_labels[full]",
    ),
    Fault(
        "A variational update takes the means as certain",
        "_families/mixture/emissions/gaussian_factors.py",
        "cross + cross.mT + seen * spread",
        "cross + cross.mT",
        "families/mixture/test_variational.py"
        "::test_steps_climb_to_a_maximum_below_the_evidence[full]",
    ),
    Fault(
        "A constant dropped from the autoencoder's KL",
        "_families/neural/objective.py",
        "sd * sd - 1",
        "sd * sd",
        "families/neural/test_fit.py::test_the_elbo_lies_a_little_below_the_likelihood",
    ),
    # Queries
    Fault(
        "Smoothed states ignore doubt in the parameters",
        "_families/statespace/paths.py",
        "spread + self._products(shifts)",
        "spread + self._products(0 * shifts)",
        "families/statespace/test_queries.py::test_smoothed_states[partly learned]",
    ),
    Fault(
        "The pointwise log-likelihood ignores weights",
        "_results/pointwise.py",
        "values *= table.row_weights[kept]",
        "pass",
        "results/test_queries.py::test_pointwise_log_likelihood_is_weighted[full]",
    ),
    Fault(
        "Batches of unequal size count equally",
        "_numerics/averaging.py",
        "total += batch.sum(axis=0)",
        "total += batch.mean(axis=0) * len(draws)"
        " / len(batches(len(draws), max(size, draws.shape[1])))",
        "results/test_many_draws.py::test_latents_weigh_every_draw_alike",
    ),
    Fault(
        "An imputed variance has the wrong count of draws",
        "_blocks/cells.py",
        "shifts**2 + variances) / len(draws)",
        "shifts**2 + variances) / len(kept)",
        "results/test_many_draws.py::test_imputed_moments_use_every_draw",
    ),
]
