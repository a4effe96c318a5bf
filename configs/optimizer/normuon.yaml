summary: Muon with a second moment for each row, and AdamW on the rest
citation: 'Li et al., "NorMuon: Making Muon more efficient and scalable", 2025'
version: 1
decay: [decoupled]
