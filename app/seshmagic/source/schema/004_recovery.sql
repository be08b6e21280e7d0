-- Hubs that went back in time, and have not been offered everything again since.
CREATE TABLE resends_due (destination_id TEXT PRIMARY KEY);
