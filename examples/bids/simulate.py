"""Write a small simulated BIDS derivatives folder into the current folder, for study.toml to read.

Patients have a thinner entorhinal cortex, which also thins faster, and weaker coupling between two networks at rest.
Grey matter and the task are noise. Some people lack a session or a run.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

N_SUBJECTS = 48
N_TIMES = 40
AFFINE = np.diag([6.0, 6, 6, 1])
NETWORKS = ["default", "salience", "visual", "motor"]
NETWORK_ATLAS = np.repeat([1, 2, 3, 4], 16).reshape(4, 4, 4)
PARCELS = ["unknown", "entorhinal", "insula", "cuneus"]
PARCEL_ATLAS = np.repeat([0, 1, 2, 3], 5)
rng = np.random.default_rng(0)


def new(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_atlases():
    fine = AFFINE @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    mask = np.zeros((12, 12, 12), "u1")
    mask[3:] = 1
    nib.save(nib.Nifti1Image(mask, fine), new("atlases/brain_mask.nii.gz"))
    nib.save(nib.Nifti1Image(NETWORK_ATLAS.astype("u1"), AFFINE), "atlases/networks_dseg.nii.gz")
    pd.DataFrame({"index": [1, 2, 3, 4], "name": NETWORKS}).to_csv("atlases/networks_dseg.tsv", sep="\t", index=False)
    colours = np.arange(1, 17).reshape(4, 4)
    for side in ("lh", "rh"):
        nib.freesurfer.write_annot(f"atlases/{side}.aparc.annot", PARCEL_ATLAS, colours, PARCELS)


def write_session(subject, session, is_patient):
    anat, func = (f"derivatives/{subject}/ses-{session}/{kind}/{subject}_ses-{session}" for kind in ("anat", "func"))
    grey_matter = rng.uniform(0.2, 0.8, (4, 4, 4)).astype("f4")
    nib.save(nib.Nifti1Image(grey_matter, AFFINE), new(f"{anat}_label-GM_probseg.nii.gz"))
    for side in "LR":
        thickness = rng.normal(2.5, 0.3, len(PARCEL_ATLAS)) - 0.2 * session * is_patient * (PARCEL_ATLAS == 1)
        surface = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(thickness.astype("f4"), "NIFTI_INTENT_SHAPE")])
        nib.save(surface, f"{anat}_hemi-{side}_thickness.shape.gii")
    task = pd.DataFrame(rng.normal(size=(N_TIMES, 4)).round(3), columns=NETWORKS)
    task.to_csv(new(f"{func}_task-nback_timeseries.tsv"), sep="\t", index=False)
    for run in range(1, rng.choice([2, 3])):
        signals = rng.normal(size=(4, N_TIMES))
        signals[1] += (0.3 if is_patient else 0.7) * signals[0]
        bold = signals[NETWORK_ATLAS - 1] + rng.normal(size=(4, 4, 4, N_TIMES))
        nib.save(nib.Nifti1Image(bold.astype("f4"), AFFINE), f"{func}_task-rest_run-{run}_desc-denoised_bold.nii.gz")


def main():
    ids = pd.Index([f"sub-{i:02}" for i in range(1, N_SUBJECTS + 1)], name="participant_id")
    is_patient = rng.permutation(N_SUBJECTS) % 2 == 1
    pd.DataFrame({"age": rng.integers(60, 85, N_SUBJECTS)}, ids).to_csv("participants.tsv", sep="\t")
    diagnosis = pd.DataFrame({"diagnosis": np.where(is_patient, "AD", "control")}, ids)
    diagnosis.to_csv(new("phenotype/diagnosis.tsv"), sep="\t")
    write_atlases()
    for place, subject in enumerate(ids):
        for session in {3: [1], 7: [2]}.get(place % 16, [1, 2]):
            write_session(subject, session, is_patient[place])


if __name__ == "__main__":
    main()
