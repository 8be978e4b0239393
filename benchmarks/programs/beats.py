"""librosa's `mfcc` and `beat_track` on eight seconds of clicks."""

import json

import librosa
import numpy as np

sound = librosa.clicks(times=np.arange(0, 8, 0.5), length=8 * 22050)
beats = librosa.beat.beat_track(y=sound)[1]
print(json.dumps({"answer": [float(librosa.feature.mfcc(y=sound).sum()), beats.tolist()]}))
