"""Computing features from audio: resampling, MFCCs and filterbanks, online CMVN and i-vectors."""
